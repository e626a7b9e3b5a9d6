"""Random histories in which rows can be lost, held to the promise instead of a second database.

`logic` says what a query gives and `strategies` what a build may make of it, both in plain
Python. `oracle` compares the tables before and after a run, `world` is the project that the engine
runs, and `machine` has the rules.
"""
