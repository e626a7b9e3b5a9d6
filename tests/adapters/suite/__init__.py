"""One suite for every adapter. `--adapter` chooses which, and sites.py says how each is reached."""
