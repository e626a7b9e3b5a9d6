"""Classified columns and retention: the reports on them, and what a run does about them."""
