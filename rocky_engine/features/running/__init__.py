"""Runs that have to load pipelines: one, several, or what is left of an earlier run."""
