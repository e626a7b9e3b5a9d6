"""Reads and writes the skip gate's baselines."""

from collections.abc import Mapping
from contextlib import suppress

from pydantic import ValidationError
from sqlalchemy import Connection, bindparam, select

from rocky_engine.state.evidence import TableHistory
from rocky_engine.state.store import Store
from rocky_engine.state.tables import baselines


def load_histories(store: Store) -> dict[str, TableHistory]:
    """Every table's history, by physical key."""
    with store.transaction() as connection:
        rows = connection.execute(select(baselines.c.table_key, baselines.c.history)).all()
    histories = {}
    for key, text in rows:
        # An unreadable baseline is no baseline: the model builds and leaves a new one.
        with suppress(ValidationError):
            histories[key] = TableHistory.model_validate_json(text)
    return histories


def save_histories(connection: Connection, histories: Mapping[str, TableHistory]) -> None:
    rows = [
        {"table_key": key, "history": history.model_dump_json()}
        for key, history in histories.items()
    ]
    if rows:
        delete = baselines.delete().where(baselines.c.table_key == bindparam("table_key"))
        connection.execute(delete, rows)
        connection.execute(baselines.insert(), rows)
