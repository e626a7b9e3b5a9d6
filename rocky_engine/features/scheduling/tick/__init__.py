"""Starts the runs that `schedule` finds due, without Dagster, and queues those of webhooks."""
