"""The reports on tags, masks and retention."""
