"""Turns what a run did into its result and its rows in the state store."""
