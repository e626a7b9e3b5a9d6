"""Classified columns and retention: which tags a column has, and what a run does about them."""
