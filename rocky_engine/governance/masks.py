"""The SQL of a masked view."""

from collections.abc import Sequence

from rocky_engine.adapters.facts import Column
from rocky_engine.adapters.rules import Mask
from rocky_engine.model.masks import MASKED_ALIAS
from rocky_engine.sql.names import TableName, fold, quote
from rocky_engine.sql.types import ZONED

_HIDDEN = "'***'"
_SHORTEST_PARTIAL = 5


def masked_query(
    table: TableName, columns: Sequence[tuple[Column, Mask]], catalogs: frozenset[str]
) -> str:
    """Every column is named, so one that the table gains later is not shown."""
    items = ", ".join(
        f"{_masked(column, mask)} AS {quote(column.name)}" for column, mask in columns
    )
    # A view looks in its own file first, so it works under whatever name that is attached.
    is_ambiguous = fold(table.schema) in catalogs
    source = table.sql if is_ambiguous else quote(table.schema, table.table)
    return f"SELECT {items} FROM {source} AS {MASKED_ALIAS}"


def _masked(column: Column, mask: Mask) -> str:
    """Functions are qualified, or a user's macro of the same name would be the mask."""
    value = quote(MASKED_ALIAS, column.name)
    text = f"CAST({value} AS VARCHAR)"
    if ZONED.fullmatch(column.type):
        # Otherwise its text, and so its hash, would follow the reader's time zone.
        text = f"CAST(system.main.timezone('UTC', {value}) AS VARCHAR)"
    match mask:
        case Mask.NONE:
            return value
        case Mask.HASH:
            return f"system.main.sha256({text})"
        case Mask.REDACT:
            return _HIDDEN
        case Mask.PARTIAL:
            ends = f"system.main.substr({text}, 1, 2), {_HIDDEN}, system.main.substr({text}, -2)"
            return (
                f"CASE WHEN system.main.length({text}) < {_SHORTEST_PARTIAL} THEN {_HIDDEN} "
                f"WHEN {value} IS NOT NULL THEN system.main.concat({ends}) END"
            )
