"""Writes the `[checks]` of a replication pipeline as SQL."""

from collections.abc import Callable, Iterator, Sequence

from rocky_engine.loaders.replication.config import InlineChecks
from rocky_engine.model.tests import CheckText
from rocky_engine.sql.dialects import Dialect
from rocky_engine.sql.names import TableName
from rocky_engine.sql.rewrite import subquery


def check_texts(
    checks: InlineChecks,
    dialect: Dialect,
    model: str,
    source: TableName,
    namesakes: Sequence[TableName],
    has_column: Callable[[str], bool],
) -> Iterator[CheckText]:
    """Yield one table's checks. Each query gives the numbers that `checks.measures` judges."""
    target = dialect.quote(model)
    counts = (
        f"SELECT (SELECT count(*) FROM {dialect.table(source)}), (SELECT count(*) FROM {target})"
    )
    for kind, rule in (("row_count", checks.row_count), ("column_match", checks.column_match)):
        if rule and rule.enabled:
            yield CheckText(kind, kind, None, checks.severity(rule), counts)
    if rates := checks.null_rate:
        for column in filter(has_column, rates.columns):
            sql = f"SELECT count(*), count({dialect.quote(model, column)}) FROM {target}"
            name, severity = f"null_rate_{column}", checks.severity(rates)
            yield CheckText(name, "null_rate", column, severity, sql, limit=rates.threshold)
    if (overlap := checks.overlap) and namesakes:
        key = {name: dialect.quote("arrived", name) for name in overlap.keys}
        key = key or {"key": subquery(overlap.key_expr)}
        sql = _shared_keys(dialect, target, namesakes, key)
        kind, severity = "cross_source_overlap", checks.severity(overlap)
        limit, shown = overlap.max_overlap_rows, overlap.sample
        yield CheckText(kind, kind, None, severity, sql, limit=limit, sample_size=shown)
    for custom in checks.custom:
        sql, severity = custom.sql.replace("{target}", target), checks.severity(custom)
        yield CheckText(custom.name, "custom", None, severity, sql, limit=custom.threshold)


def _shared_keys(
    dialect: Dialect, copy: str, sources: Sequence[TableName], key: dict[str, str]
) -> str:
    """The keys of a copy that another source has too. `key` has each part's SQL, by name.

    The other sources are read, and not their copies, so the order of the copies does not matter.
    Keys are compared as text, since each source has its own types. One with a NULL matches none.
    """
    parts = ", ".join(f"{dialect.as_text(sql)} AS {dialect.quote(n)}" for n, sql in key.items())
    ours, *theirs = (
        f"SELECT DISTINCT {parts} FROM {table} AS {dialect.quote('arrived')}"
        for table in (copy, *map(dialect.table, sources))
    )
    names = [dialect.quote(name) for name in key]
    same = " AND ".join(f"ours.{name} = theirs.{name}" for name in names)
    # A shared key is a value of both sides. Naming both masks it if either is classified.
    shared = ", ".join(f"COALESCE(ours.{name}, theirs.{name}) AS {name}" for name in names)
    return (
        f"SELECT DISTINCT {shared} FROM ({ours}) AS ours "
        f"JOIN ({' UNION ALL '.join(theirs)}) AS theirs ON {same}"
    )
