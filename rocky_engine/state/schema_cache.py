"""The columns that runs last saw in each table. For reports only: the gate asks the warehouse."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import Text, cast, select

from rocky_engine.adapters.facts import TypedColumn
from rocky_engine.state.statements import put_rows
from rocky_engine.state.store import Store
from rocky_engine.state.tables import schema_cache


def remember(store: Store, columns: Mapping[str, Sequence[TypedColumn]]) -> None:
    """Replace the entries of these tables, which are named by their physical keys."""
    now = datetime.now(UTC)
    rows = [
        {"table_key": key, "cached_at": now, "columns": [*map(vars, described)]}
        for key, described in columns.items()
    ]
    if rows:
        with store.transaction() as connection:
            put_rows(connection, schema_cache, rows)


def recall(store: Store, ttl_seconds: int) -> dict[str, tuple[TypedColumn, ...]]:
    """Return the entries that are younger than `ttl_seconds`."""
    text = cast(schema_cache.c["columns"], Text)
    with store.transaction() as connection:
        query = select(schema_cache.c.table_key, schema_cache.c.cached_at, text)
        rows = connection.execute(query).all()
    now, decoder = datetime.now(UTC), TypeAdapter(tuple[TypedColumn, ...])
    found = {}
    for key, cached_at, columns in rows:
        if 0 <= (now - cached_at).total_seconds() < ttl_seconds:
            # An unreadable entry is a miss, and the next run replaces it.
            with suppress(ValidationError):
                found[key] = decoder.validate_json(columns)
    return found


def clear(store: Store) -> int:
    """Delete every entry, and return how many there were."""
    with store.transaction() as connection:
        return connection.execute(schema_cache.delete()).rowcount
