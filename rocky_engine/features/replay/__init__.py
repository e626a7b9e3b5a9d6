"""Runs the recipes of a recorded run again, and compares the results with what it recorded."""
