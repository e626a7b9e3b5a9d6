"""A project as values: models, strategies and their graph. It reads no TOML and no warehouse."""
