"""Runs a user's own SQL on the warehouse, typed or piped."""
