"""Daily and monthly partitions over the example's flights: `make dev-partitioned`.

They are a project of their own, because among partitioned assets Dagster's "Materialize all" asks
which partitions to build, and starts a backfill.
"""
