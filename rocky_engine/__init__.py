"""A SQL transformation engine that builds only what it cannot prove unchanged.

The supported interfaces are the `rocky` command, the `rocky_dagster` package and
`rocky_engine.api`. The other modules in here are internal and may change.
"""
