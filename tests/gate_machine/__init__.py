"""Random graphs and random histories, run by the engine and by a reference that never skips.

`shapes` and `strategies` are what models are made of, `world` is the project that the engine
runs, `reference` is what it must equal, and `machine` holds the rules and the checks.
"""
