"""Decides what a run will do, and refuses one that must not start. Nothing here builds."""
