"""Rocky's own format: SQL files with TOML sidecars, and seeds."""
