"""Runs a dbt project: dbt renders and executes, and the gate says what it can leave out."""
