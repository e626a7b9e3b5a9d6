"""How a query's result becomes a table. Every write is atomic and safe to repeat.

Each strategy has a module here that returns `statements`, and `build` runs them.
"""
