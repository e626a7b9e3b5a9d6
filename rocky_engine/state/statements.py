"""Conditions and statements that the readers and writers of several tables share."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, bindparam

from rocky_engine.sql.names import fold
from rocky_engine.state.records import RunScope, RunStatus
from rocky_engine.state.tables import executions, runs

Transact = Callable[[], AbstractContextManager[Connection]]  # starts a transaction

# The statuses of a run that ended, and was not skipped because of its idempotency key.
COMPLETED = (RunStatus.SUCCESS, RunStatus.PARTIAL_FAILURE, RunStatus.FAILURE)
IN_PRODUCTION = runs.c.scope == RunScope.PRODUCTION


def storable(text: str) -> str:
    """Return the text with what is not UTF-8 escaped, since the store cannot be sent that."""
    return text.encode(errors="backslashreplace").decode()


def of_model(model: str, table: Table = executions) -> ColumnElement[bool]:
    return table.c.model_key == fold(storable(model))


def put_rows(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Write the rows in place of those with the same primary key."""
    if rows and connection.dialect.name != "sqlite":
        same = (column == bindparam(column.name) for column in table.primary_key)
        connection.execute(table.delete().where(*same), rows)
    if rows:
        connection.execute(table.insert().prefix_with("OR REPLACE", dialect="sqlite"), rows)
