"""Branches, and previews of a change in them."""
