"""What runs by the clock: a pipeline's schedule, the rollups and the retention sweep."""
