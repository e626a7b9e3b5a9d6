"""How each warehouse spells the SQL that the engine writes, and which of its functions are pure."""

from rocky_engine.sql.dialects.base import Dialect
from rocky_engine.sql.dialects.duckdb import DIALECT as DUCKDB

__all__ = ["DUCKDB", "Dialect"]
