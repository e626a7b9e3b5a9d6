"""Checks the rows of a scratch table before they go into a table."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from rocky_engine.adapters.facts import TypedColumn
from rocky_engine.adapters.interface import Session
from rocky_engine.errors import BuildError, RowError, WarehouseError, did_you_mean
from rocky_engine.sql.dialects import Dialect
from rocky_engine.sql.names import TableName, fold
from rocky_engine.wording import FULL_REFRESH

_REBUILD = "rebuild the table with " + FULL_REFRESH + ", if its sources still have every row"


def column_names(session: Session, table: TableName) -> list[str]:
    return [column.name for column in session.columns(table)]


def column_type(session: Session, table: TableName, name: str) -> str:
    """Return the type of a column that the strategy names. Raises if the table lacks it."""
    return require_columns(session, table, [name])[fold(name)].type


def align_columns(
    session: Session,
    table: TableName,
    stage: TableName,
    *,
    add_new: bool = False,
    key: Sequence[str] = (),
    ignoring: Iterable[str] = (),
    remedy: str = _REBUILD,
) -> list[TypedColumn]:
    """Return the stage's columns that the table lacks, which only `add_new` allows.

    It raises for any other difference, which an INSERT would cast or pad in silence.
    """
    stored = {fold(column.name): column for column in session.columns(table)}
    for name in ignoring:
        stored.pop(fold(name), None)
    added = []
    for column in session.columns(stage):
        known = stored.pop(fold(column.name), None)
        if known is None and add_new:
            added.append(column)
        elif known is None:
            raise BuildError(
                f"the query has a column {column.name} that {table.short} lacks",
                hint=remedy + "; an incremental model can set `on_schema_change` instead",
            )
        elif known.type != column.type:
            raise BuildError(
                f"column {column.name} is {column.type} in the query and {known.type} in "
                f"{table.short}",
                hint="cast it back, or " + remedy,
            )
        elif known.collation != column.collation and fold(column.name) in map(fold, key):
            # Keys that differ on one side would match one row on the other.
            raise BuildError(
                f"the key {column.name} has another collation in the query than in {table.short}",
                hint="collate it as before, or " + remedy,
            )
    if stored:
        names = ", ".join(column.name for column in stored.values())
        raise BuildError(f"the query no longer selects {names}", hint="select it, or " + remedy)
    return added


def require_columns(
    session: Session, table: TableName, names: Iterable[str]
) -> dict[str, TypedColumn]:
    """Return the table's columns by their folded names. Raises if it lacks one of `names`."""
    columns = {fold(column.name): column for column in session.columns(table)}
    for name in names:
        if fold(name) not in columns:
            otherwise = "select it in the query; if the table is older, " + _REBUILD
            raise BuildError(
                f"[strategy] names the column '{name}', which the model does not have",
                hint=did_you_mean(name, [column.name for column in columns.values()], otherwise),
            )
    return columns


def require_free_names(session: Session, query: str, added: Sequence[str]) -> None:
    """Raise if a surrogate key, one of the last columns, has a name that a `*` also brings."""
    try:
        names = list(map(fold, session.output_names(query)))
    except WarehouseError:
        return  # the build will say what is wrong, if anything is
    for name in added:
        if fold(name) in names[: -len(added)]:
            raise BuildError(
                f"the surrogate key '{name}' has the name of another column",
                hint="give the key a name of its own",
            )


def first_repeat(dialect: Dialect, key: Iterable[str]) -> str:
    """The end of a query that gives a row if several share a value of these expressions."""
    return f"GROUP BY {', '.join(key)} HAVING {dialect.builtin('count')}(*) > 1 LIMIT 1"


def require_unique(session: Session, table: TableName, key: Sequence[str]) -> None:
    dialect = session.dialect
    columns = [dialect.quote(column) for column in key]
    repeated = session.execute(
        f"SELECT {dialect.builtin('count')}(*), {', '.join(map(dialect.as_text, columns))} "
        f"FROM {dialect.table(table)} {first_repeat(dialect, columns)}"
    )
    for count, *values in repeated:
        raise RowError(
            partial(_repeated_key, count),
            {c: "NULL" if v is None else v for c, v in zip(key, values, strict=True)},
            hint="make it return one row for each key",
        )


def _repeated_key(count: int, key: Mapping[str, str]) -> str:
    shown = ", ".join(f"{column} = {value}" for column, value in key.items())
    return f"the query gives {count} rows for the unique key {shown}"
