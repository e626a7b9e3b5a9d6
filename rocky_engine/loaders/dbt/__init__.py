"""Reads a dbt project, through dbt itself."""
