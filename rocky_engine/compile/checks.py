"""Turns a model's tests and contract into queries that select the rows which break a rule."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rocky_engine.project.contract import Contract
from rocky_engine.project.freshness import FRESHNESS
from rocky_engine.project.model import Model
from rocky_engine.project.tests import CheckSeverity, DataTest
from rocky_engine.sql.names import fold, literal, quote
from rocky_engine.sql.rewrite import subquery as bracketed

_OPERATORS = {"lt": "<", "lte": "<=", "gt": ">", "gte": ">=", "eq": "=", "==": "=", "ne": "!="}


@dataclass(frozen=True)
class CheckText:
    name: str
    kind: str
    column: str | None
    severity: CheckSeverity
    sql: str  # names its model as any other SQL would, so it follows the model's table


def check_texts(model: Model) -> Iterator[CheckText]:
    """With names that are unique within the model."""
    checks = [*_contract(model.name, model.contract), *(_test(model.name, t) for t in model.tests)]
    seen: Counter[str] = Counter()
    taken = {FRESHNESS}
    for check in checks:
        name = check.name
        while name in taken:
            seen[check.name] += 1
            name = f"{check.name}_{seen[check.name] + 1}"
        taken.add(name)
        yield replace(check, name=name)


def _test(model: str, test: DataTest) -> CheckText:
    subject = test.column or "_".join(test.columns)
    name = "_".join(filter(None, (test.name or test.type, subject)))
    return CheckText(name, test.type, test.column, test.severity, _offenders(quote(model), test))


def _offenders(table: str, test: DataTest) -> str:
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
            return f"SELECT * FROM ({total}) WHERE ({holds}) IS NOT TRUE"
        case "relationships":
            parent = quote(*str(test.to_table).split("."))
            return (
                f"SELECT * FROM (SELECT * FROM {rows} AND {column} IS NOT NULL) AS child ANTI JOIN "
                f"{parent} AS parent "
                f"ON parent.{quote(str(test.to_column))} = child.{quote(str(test.column))}"
            )
    return f"SELECT * FROM {rows} AND ({_is_bad(column, test)})"


def _is_bad(column: str, test: DataTest) -> str:
    """Only `not_null` objects to NULL."""
    match test.type:
        case "not_null":
            return f"{column} IS NULL"
        case "accepted_values":
            return _not_among(column, test.values)
        case "in_range":
            return _out_of_range(column, test)
        case "regex_match":
            return f"NOT regexp_matches(CAST({column} AS VARCHAR), {literal(str(test.pattern))})"
        case "not_in_future":
            return f"{column} > now()"
        case "older_than_n_days":
            return f"{column} > now() - INTERVAL {test.days} DAY"
    return f"NOT {bracketed(str(test.expression))}"


def _not_among(column: str, values: Sequence[str | int | bool]) -> str:
    """As text, or as numbers. Casting the values to the column's type would round them."""
    texts = [str(value).lower() if isinstance(value, bool) else str(value) for value in values]
    listed = ", ".join(map(literal, texts))
    numbers = ", ".join(text for text in texts if re.fullmatch(r"-?\d+(\.\d+)?", text)) or "NULL"
    is_number = f"regexp_matches(typeof({column}), '^(DECIMAL|DOUBLE|FLOAT)')"
    return (
        f"CAST({column} AS VARCHAR) NOT IN ({listed}) "
        f"AND ({is_number} AND TRY_CAST({column} AS DOUBLE) IN ({numbers})) IS NOT TRUE"
    )


def _out_of_range(value: str, test: DataTest) -> str:
    limits = (("<", test.min), (">", test.max))
    return " OR ".join(f"{value} {side} {limit}" for side, limit in limits if limit is not None)


def _repeated(rows: str, key: list[str], *, skip_nulls: bool) -> str:
    known = f" AND {key[0]} IS NOT NULL" if skip_nulls else ""
    return (
        f"SELECT {', '.join(key)}, count(*) AS occurrences FROM {rows}{known} "
        f"GROUP BY {', '.join(key)} HAVING count(*) > 1"
    )


def _contract(model: str, contract: Contract | None) -> Iterator[CheckText]:
    if contract is None:
        return
    table, error = quote(model), CheckSeverity.ERROR
    needed = {fold(name) for name in (*contract.rules.required, *contract.rules.protected)}
    promised = dict.fromkeys(sorted(needed), ("any type", ".*")) | {
        fold(column.name): (column.type or "any type", column.type_pattern)
        for column in contract.columns
    }
    values = ", ".join(
        f"({literal(name)}, {literal(kind)}, {literal(pattern)}, {name in needed})"
        for name, (kind, pattern) in promised.items()
    )
    if values:
        sql = (
            "SELECT name AS column_name, kind AS promised, "
            "coalesce(column_type, 'absent') AS found "
            f"FROM (VALUES {values}) AS contract (name, kind, pattern, needed) "
            f"LEFT JOIN (DESCRIBE SELECT * FROM {table}) ON lower(column_name) = name "
            "WHERE coalesce(NOT regexp_full_match(column_type, pattern), needed)"
        )
        yield CheckText("contract", "contract", None, error, sql)
    for column in contract.columns:
        if column.nullable is False:
            # If the table lacks the column, the name falls back on the one outside, never NULL.
            name = quote(column.name)
            sql = (
                f"SELECT found.* FROM (SELECT 1 AS {name}), "
                f"LATERAL (SELECT * FROM {table} WHERE {name} IS NULL) AS found"
            )
            yield CheckText(f"contract_not_null_{column.name}", "contract", column.name, error, sql)
