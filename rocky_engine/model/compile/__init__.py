"""From model files to a checked graph. Opens neither a warehouse nor a state store."""
