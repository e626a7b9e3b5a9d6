"""Evaluates tests, contracts and freshness limits on tables."""
