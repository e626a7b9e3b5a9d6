"""From a manifest to a checked graph. Opens neither a warehouse nor a state store."""
