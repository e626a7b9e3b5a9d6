"""`rocky doctor`: looks for what would stop a run, and changes nothing."""
