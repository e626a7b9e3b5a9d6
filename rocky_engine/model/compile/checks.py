"""Turns a model's tests and contract into queries that select the rows which break a rule."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rocky_engine.model.contract import Promise
from rocky_engine.model.freshness import FRESHNESS
from rocky_engine.model.model import Model
from rocky_engine.model.tests import CheckSeverity, DataTest
from rocky_engine.sql.dialects import Dialect
from rocky_engine.sql.names import TableName
from rocky_engine.sql.rewrite import subquery as bracketed

_OPERATORS = {"lt": "<", "lte": "<=", "gt": ">", "gte": ">=", "eq": "=", "==": "=", "ne": "!="}


@dataclass(frozen=True)
class CheckText:
    name: str
    kind: str
    column: str | None
    severity: CheckSeverity
    sql: str  # names its model as any other SQL would, so it follows the model's table
    promises: tuple[Promise, ...] = ()
    limit: float = 0
    sample_size: int = 0


def check_texts(model: Model) -> Iterator[CheckText]:
    """With names that are unique within the model."""
    checks = [*_contract(model), *(_test(model, test) for test in model.tests), *_inline(model)]
    seen: Counter[str] = Counter()
    taken = {FRESHNESS}
    for check in checks:
        name = check.name
        while name in taken:
            seen[check.name] += 1
            name = f"{check.name}_{seen[check.name] + 1}"
        taken.add(name)
        yield replace(check, name=name)


def _test(model: Model, test: DataTest) -> CheckText:
    subject = test.column or "_".join(test.columns)
    name = "_".join(filter(None, (test.name or test.type, subject)))
    sql = _offenders(model.dialect, model.dialect.quote(model.name), test)
    severity = model.copy.severity(test.severity) if model.copy else test.severity
    return CheckText(name, test.type, test.column, severity, sql)


def _offenders(dialect: Dialect, table: str, test: DataTest) -> str:
    quote = dialect.quote
    rows = f"{table} WHERE {bracketed(test.filter) if test.filter else 'true'}"
    # Qualified, or a name that the table lacks could mean the whole row, or `user`.
    column = f"{table}.{quote(test.column or '')}"
    match test.type:
        case "unique":
            return _repeated(rows, [column], skip_nulls=True)
        case "unique_expr":
            return _repeated(rows, [bracketed(str(test.key_expr))], skip_nulls=True)
        case "composite":
            return _repeated(
                rows, [f"{table}.{quote(name)}" for name in test.columns], skip_nulls=False
            )
        case "row_count_range":
            counted = f"SELECT count(*) AS row_count FROM {rows}"
            return f"SELECT * FROM ({counted}) WHERE {_out_of_range('row_count', test)}"
        case "aggregate":
            total = f"SELECT {test.op}({column if test.column else '*'}) AS value FROM {rows}"
            holds = f"value {_OPERATORS.get(str(test.cmp), test.cmp)} {test.value}"
            return f"SELECT * FROM ({total}) WHERE NOT coalesce({holds}, false)"
        case "relationships":
            parent = quote(*str(test.to_table).split("."))
            return (
                f"SELECT * FROM (SELECT * FROM {rows} AND {column} IS NOT NULL) AS child "
                f"WHERE NOT EXISTS (SELECT 1 FROM {parent} AS parent "
                f"WHERE parent.{quote(str(test.to_column))} = child.{quote(str(test.column))})"
            )
    return f"SELECT * FROM {rows} AND ({_is_bad(dialect, column, test)})"


def _is_bad(dialect: Dialect, column: str, test: DataTest) -> str:
    """Only `not_null` objects to NULL."""
    match test.type:
        case "not_null":
            return f"{column} IS NULL"
        case "accepted_values":
            return _not_among(dialect, column, test.values)
        case "in_range":
            return _out_of_range(column, test)
        case "regex_match":
            return f"NOT {dialect.matches(dialect.as_text(column), str(test.pattern))}"
        case "not_in_future":
            return f"{dialect.as_moment(column)} > {dialect.now()}"
        case "older_than_n_days":
            limit = dialect.earlier(dialect.now(), test.days or 0, "day", dialect.timestamp_type)
            return f"{dialect.as_moment(column)} > {limit}"
    return f"NOT {bracketed(str(test.expression))}"


def _not_among(dialect: Dialect, column: str, values: Sequence[str | int | bool]) -> str:
    """As text, or as numbers. Casting the values to the column's type would round them."""
    texts = [str(value).lower() if isinstance(value, bool) else str(value) for value in values]
    listed = ", ".join(map(dialect.literal, texts))
    numbers = ", ".join(text for text in texts if re.fullmatch(r"-?\d+(\.\d+)?", text))
    unlisted = f"{dialect.as_text(column)} NOT IN ({listed})"
    if not numbers:
        return unlisted
    return f"{unlisted} AND NOT coalesce({dialect.is_number_among(column, numbers)}, false)"


def _out_of_range(value: str, test: DataTest) -> str:
    limits = (("<", test.min), (">", test.max))
    return " OR ".join(f"{value} {side} {limit}" for side, limit in limits if limit is not None)


def _repeated(rows: str, key: list[str], *, skip_nulls: bool) -> str:
    known = f" AND {key[0]} IS NOT NULL" if skip_nulls else ""
    return (
        f"SELECT {', '.join(key)}, count(*) AS occurrences FROM {rows}{known} "
        f"GROUP BY {', '.join(key)} HAVING count(*) > 1"
    )


def _contract(model: Model) -> Iterator[CheckText]:
    """A part of a contract is a matter of the table's columns first, which no query selects."""
    contract, quote, error = model.contract, model.dialect.quote, CheckSeverity.ERROR
    if contract is None:
        return
    rows = f"SELECT * FROM {quote(model.name)} WHERE"
    if contract.promises:
        yield CheckText("contract", "contract", None, error, f"{rows} false", contract.promises)
    for column in contract.columns:
        if column.nullable is False:
            sql = f"{rows} {quote(model.name, column.name)} IS NULL"
            yield CheckText(f"contract_not_null_{column.name}", "contract", column.name, error, sql)


def _inline(model: Model) -> Iterator[CheckText]:
    """Those of a copy. Each query gives what `replication.checks` judges."""
    copy, dialect = model.copy, model.dialect
    if copy is None:
        return
    checks, source, target = copy.checks, dialect.table(copy.source), dialect.quote(model.name)
    counts = f"SELECT (SELECT count(*) FROM {source}), (SELECT count(*) FROM {target})"
    for kind, rule in (("row_count", checks.row_count), ("column_match", checks.column_match)):
        if rule and rule.enabled:
            yield CheckText(kind, kind, None, copy.severity(rule.severity), counts)
    if rates := checks.null_rate:
        for column in filter(copy.has_column, rates.columns):
            sql = f"SELECT count(*), count({dialect.quote(model.name, column)}) FROM {target}"
            name, severity = f"null_rate_{column}", copy.severity(rates.severity)
            yield CheckText(name, "null_rate", column, severity, sql, limit=rates.threshold)
    if (overlap := checks.overlap) and copy.namesakes:
        key = {name: dialect.quote("arrived", name) for name in overlap.keys}
        key = key or {"key": bracketed(overlap.key_expr)}
        sql = _shared_keys(dialect, target, copy.namesakes, key)
        kind, severity = "cross_source_overlap", copy.severity(overlap.severity)
        limit, shown = overlap.max_overlap_rows, overlap.sample
        yield CheckText(kind, kind, None, severity, sql, limit=limit, sample_size=shown)
    for each in checks.custom:
        sql, severity = each.sql.replace("{target}", target), copy.severity(each.severity)
        yield CheckText(each.name, "custom", None, severity, sql, limit=each.threshold)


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
