"""Skips or builds each model of a planned run."""
