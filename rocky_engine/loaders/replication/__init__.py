"""Turns each table that a replication pipeline copies into a model."""
