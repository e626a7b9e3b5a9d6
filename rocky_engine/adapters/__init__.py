"""Where tables live: one interface, and an adapter for each engine."""
