"""Runs a pipeline: prepare, check, then decide about and build each model."""
