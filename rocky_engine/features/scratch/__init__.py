"""A private DuckDB in memory, in which models are bound or built apart from any warehouse."""
