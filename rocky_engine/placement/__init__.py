"""From a model's name to its physical table: production, a target, a branch or defer."""
