"""Runs a pipeline. `runner` is the way in, and calls `plan`, `execute` and `record` in turn."""
