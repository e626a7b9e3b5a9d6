"""A SQL transformation engine that builds only what it cannot prove unchanged.

The supported interfaces are the `rocky` command and the `rocky_dagster` package. The modules
in here are internal and may change.
"""
