"""Moves the rows of a scratch table into a table that already exists."""

from collections.abc import Iterable, Sequence

from rocky_engine.errors import BuildError, WarehouseError, did_you_mean
from rocky_engine.sql.names import TableName, fold, quote
from rocky_engine.warehouse.interface import Session

_REBUILD = "run with --full-refresh to rebuild the table"


def align_columns(
    session: Session,
    table: TableName,
    stage: TableName,
    add_new: bool,
    *,
    key: Sequence[str] = (),
    ignoring: Iterable[str] = (),
    remedy: str = _REBUILD,
) -> None:
    """Refuse rows of another shape, which an INSERT would cast or pad in silence."""
    stored = {fold(column.name): column for column in session.columns(table)}
    for name in ignoring:
        stored.pop(fold(name), None)
    for column in session.columns(stage):
        known = stored.pop(fold(column.name), None)
        if known is None and add_new:
            session.execute(
                f"ALTER TABLE {table.sql} ADD COLUMN {quote(column.name)} {column.type}"
            )
        elif known is None:
            raise BuildError(
                f"the query has a column {column.name} that {table.short} lacks",
                hint=f"{remedy}; an incremental model can set `on_schema_change` instead",
            )
        elif known.type != column.type:
            raise BuildError(
                f"column {column.name} is {column.type} in the query and {known.type} in "
                f"{table.short}",
                hint=f"cast it back, or {remedy}",
            )
        elif known.collation != column.collation and fold(column.name) in map(fold, key):
            # Keys that differ on one side would match one row on the other.
            raise BuildError(
                f"the key {column.name} has another collation in the query than in {table.short}",
                hint=f"collate it as before, or {remedy}",
            )
    if stored:
        names = ", ".join(column.name for column in stored.values())
        raise BuildError(f"the query no longer selects {names}", hint=f"select it, or {remedy}")


def require_columns(session: Session, table: TableName, names: Iterable[str]) -> list[str]:
    """All of the table's column names, once those that the strategy names are found among them."""
    columns = [column.name for column in session.columns(table)]
    for name in names:
        if fold(name) not in map(fold, columns):
            otherwise = f"select it in the query; if the table is older, {_REBUILD}"
            raise BuildError(
                f"[strategy] names the column '{name}', which the model does not have",
                hint=did_you_mean(name, columns, otherwise),
            )
    return columns


def require_free_names(session: Session, query: str, added: Sequence[str]) -> None:
    """`added` are the query's last columns. One that a `*` also brings would be renamed."""
    try:
        names = [fold(row[0]) for row in session.execute(f"DESCRIBE {query}")]
    except WarehouseError:
        return  # the build will say what is wrong, if anything is
    for name in added:
        if fold(name) in names[: -len(added)]:
            raise BuildError(
                f"the surrogate key '{name}' has the name of another column",
                hint="give the key a name of its own",
            )


def require_unique(session: Session, table: TableName, key: Sequence[str]) -> None:
    columns = ", ".join(map(quote, key))
    as_text = ", ".join(f"CAST({quote(column)} AS VARCHAR)" for column in key)
    repeated = session.execute(
        f"SELECT count(*), {as_text} FROM {table.sql} "
        f"GROUP BY {columns} HAVING count(*) > 1 LIMIT 1"
    )
    for count, *values in repeated:
        shown = ", ".join(
            f"{column} = {'NULL' if value is None else value}"
            for column, value in zip(key, values, strict=True)
        )
        raise BuildError(
            f"the query gives {count} rows for the unique key {shown}",
            hint="make it return one row for each key",
        )


def matching(key: Sequence[str], left: str, right: str) -> str:
    """Equality on a key, under which NULL matches NULL."""
    return " AND ".join(f"{quote(left, c)} IS NOT DISTINCT FROM {quote(right, c)}" for c in key)


def delete_matching(
    session: Session, table: TableName, stage: TableName, key: Sequence[str]
) -> None:
    session.execute(
        f"DELETE FROM {table.sql} AS old WHERE EXISTS "
        f"(SELECT 1 FROM {stage.sql} AS new WHERE {matching(key, 'old', 'new')})"
    )


def insert(session: Session, table: TableName, stage: TableName) -> int:
    columns = ", ".join(quote(column.name) for column in session.columns(stage))
    [(count,)] = session.execute(
        f"INSERT INTO {table.sql} ({columns}) SELECT {columns} FROM {stage.sql}"
    )
    return int(count)
