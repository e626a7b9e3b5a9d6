"""Each seed as a model, and its file as a table."""
