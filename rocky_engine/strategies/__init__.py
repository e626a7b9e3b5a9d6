"""How a query's result becomes a table. Every write is atomic and safe to repeat."""
