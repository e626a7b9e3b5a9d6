"""Use cases that stand on a run, or on what runs have recorded. `api` offers them to callers."""
