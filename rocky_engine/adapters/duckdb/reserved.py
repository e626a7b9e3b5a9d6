"""The built-in functions that a user's macro may not replace.

DuckDB looks for a function in the default schema before it looks among its own, and a view looks
in its own schema before either. The engine's statements enclose the user's queries, so no search
path can serve both. A macro is therefore refused where it would stand in for a function that the
engine calls by its bare name. A test fails if such a name is missing here.
"""

import re
from collections.abc import Collection, Mapping

from rocky_engine.adapters.facts import Macro
from rocky_engine.errors import RunRefused
from rocky_engine.sql.names import fold, quote

_CALLED = """
    abs approx_count_distinct chr concat count current_setting encode glob greatest isinf
    json_deserialize_sql least length max md5 md5_number min now nullif read_csv read_parquet
    regexp_full_match regexp_matches replace row starts_with strlen sum timezone trim txid_current
    typeof unnest uuid
"""
# What DuckDB turns syntax into: count(*), [1], x[1], {a: 1}, x.a, x IN list, INTERVAL, LIKE.
_BEHIND_SYNTAX = """
    count_star list_value array_extract struct_pack struct_extract contains trunc date_part
    to_years to_months to_weeks to_days to_hours to_minutes to_seconds to_microseconds
    get_current_timestamp like_escape not_like_escape
"""
_NAMES = frozenset((_CALLED + _BEHIND_SYNTAX).split())
# Operators, and the functions that `information_schema` is made of.
_FAMILIES = re.compile(r"\W+|duckdb_\w+")


def is_reserved(name: str) -> bool:
    return fold(name) in _NAMES or bool(_FAMILIES.fullmatch(fold(name)))


def refuse_reserved_macros(
    macros: Mapping[str, tuple[Macro, ...]], schemas: Collection[tuple[str, str]]
) -> None:
    """`schemas` are the folded (catalog, schema) in which the engine's SQL looks up functions."""
    found = {
        quote(macro.catalog, macro.schema, macro.name): None
        for overloads in macros.values()
        for macro in overloads
        if macro.shadows_builtin and is_reserved(macro.name)
        if (fold(macro.catalog), fold(macro.schema)) in schemas
    }
    if found:
        raise RunRefused(
            f"a macro replaces a built-in function that Rocky's own SQL needs: {', '.join(found)}",
            hint="create it under another name, or in a schema that holds only macros, and then "
            f"run in `rocky shell`: DROP MACRO {next(iter(found))}",
        )
