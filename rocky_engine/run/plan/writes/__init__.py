"""Decides, before anything is written, what a run may do to each table that exists.

`planning` asks whose the table is (`ownership`), whether the model has left rows under another name
(`moves`), and whether the logic that made its rows has changed (`lineage`, `comparison`). If it
has, `at_stake` counts the rows that a rebuild would lose.
"""
