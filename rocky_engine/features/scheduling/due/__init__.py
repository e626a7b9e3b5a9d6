"""Decides when a pipeline is due. Starting it is the business of a scheduler."""
