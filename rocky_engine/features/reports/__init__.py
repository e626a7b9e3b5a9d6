"""Answers that need no warehouse: about the project, and from the state store."""
