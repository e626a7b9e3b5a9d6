"""When pipelines run: what is due, the scheduler that starts it, and what sensors watch."""
