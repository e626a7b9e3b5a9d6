"""Reports and repairs for a replication pipeline."""
