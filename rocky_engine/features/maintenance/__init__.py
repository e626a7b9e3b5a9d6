"""Compacting, archiving and measuring what the warehouse stores."""
