"""Loads CSV files as tables. `seeds.load.load_seeds` is the use case."""
