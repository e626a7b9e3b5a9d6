"""Runs that are written down instead of carried out: `plan`, `apply` and `emit-sql`."""
