"""Reads DuckDB's catalog, one query for each kind of object."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from itertools import zip_longest

from rocky_engine.adapters.facts import CatalogRelation, CatalogSnapshot, Macro, TypedColumn
from rocky_engine.adapters.interface import Session
from rocky_engine.sql.dialects.duckdb import BUILTIN
from rocky_engine.sql.names import TableName, fold, literal, quote

# A table's DDL shows a collation, except inside a nested type. Such tables are asked one by one.
_RELATIONS = rf"""
    SELECT database_name, schema_name, table_name, 'table', comment, NULL,
           CASE WHEN is_plain AND sql NOT ILIKE '%COLLATE%' THEN columns END
    FROM duckdb_tables() LEFT JOIN (
        SELECT database_name, schema_name, table_name,
               {BUILTIN}.to_json({BUILTIN}.list(
                   {BUILTIN}.list_value(column_name, data_type) ORDER BY column_index
               )) AS columns,
               {BUILTIN}.bool_and(
                   {BUILTIN}.regexp_full_match(data_type, '[A-Z_ ]+|DECIMAL\(\d+,\d+\)')
               ) AS is_plain
        FROM duckdb_columns() WHERE NOT internal GROUP BY ALL
    ) USING (database_name, schema_name, table_name)
    WHERE NOT internal
    UNION ALL
    SELECT database_name, schema_name, view_name, 'view', comment, sql, NULL
    FROM duckdb_views() WHERE NOT internal
"""
_MACROS = f"""
    SELECT database_name, schema_name, function_name, function_type, parameters, parameter_types,
           macro_definition, {BUILTIN}.lower(function_name)
    FROM {BUILTIN}.duckdb_functions() WHERE NOT internal ORDER BY ALL
"""
_BUILT_IN = f"""
    SELECT DISTINCT {BUILTIN}.lower(function_name) FROM {BUILTIN}.duckdb_functions() WHERE internal
"""
# The shortcut to "no macros" costs 14 kB and some time for each table, so it pays only this far.
_FEW_RELATIONS = 500
_DATABASES = f"SELECT database_name FROM {BUILTIN}.duckdb_databases() WHERE NOT internal"
_TYPES = """
    SELECT database_name, schema_name, type_name FROM duckdb_types() WHERE NOT internal ORDER BY ALL
"""


def read_macros(session: Session) -> dict[str, tuple[Macro, ...]]:
    """Return the user's macros. The queries qualify every function, so none can be shadowed."""
    [(tables,)] = session.execute(f"SELECT {BUILTIN}.count(*) FROM {BUILTIN}.duckdb_tables()")
    return {} if tables <= _FEW_RELATIONS and not _may_have_macros(session) else _macros(session)


def read_catalog(session: Session, macros: Mapping[str, tuple[Macro, ...]]) -> CatalogSnapshot:
    types, decode = _types(session), cache(_columns)
    relations = {
        TableName(catalog, schema, name): CatalogRelation.listed(
            kind,
            comment,
            definition,
            # A user's type may go by its name here, which hides what it stands for.
            decode(columns) if columns and not types else None,
        )
        for catalog, schema, name, kind, comment, definition, columns in session.execute(_RELATIONS)
    }
    schemas = session.execute("SELECT database_name, schema_name FROM duckdb_schemas()")
    [(version, zone, calendar)] = session.execute(
        f"SELECT {BUILTIN}.version(), {BUILTIN}.current_setting('TimeZone'),"
        f" {BUILTIN}.current_setting('Calendar')"
    )
    return CatalogSnapshot(
        relations=relations,
        schemas=frozenset((fold(catalog), fold(schema)) for catalog, schema in schemas),
        macros=macros,
        types=types,
        environment={"DuckDB version": version, "time zone": zone, "calendar": calendar},
    )


def _columns(text: str) -> tuple[TypedColumn, ...]:
    return tuple(TypedColumn(name=name, type=type_name) for name, type_name in json.loads(text))


def _may_have_macros(session: Session) -> bool:
    """`duckdb_functions()` describes thousands of built-ins first, which a small run notices.

    The plan of a copy lists only a database's own objects. It is never run.
    """
    for (database,) in session.execute(_DATABASES):
        copy = literal(f"COPY FROM DATABASE {quote(database)} TO temp (SCHEMA)")
        [(plan,)] = session.execute(f"SELECT {BUILTIN}.json_serialize_plan({copy})")
        if not plan.startswith('{"error":false') or "MACRO_ENTRY" in plan:
            return True
    return False


def _macros(session: Session) -> dict[str, tuple[Macro, ...]]:
    macros: defaultdict[str, tuple[Macro, ...]] = defaultdict(tuple)
    found = session.execute(_MACROS)
    built_in = {name for (name,) in session.execute(_BUILT_IN)} if found else set()
    for catalog, schema, name, kind, names, types, body, lowered in found:
        is_table, parameters = kind == "table_macro", tuple(map(fold, names))
        shadows = lowered in built_in
        query = body if is_table else f"SELECT {body} AS result"
        signature = repr(list(zip(names, types, strict=False)))
        macro = Macro(catalog, schema, name, parameters, signature, query, shadows, is_table)
        macros[fold(name)] += (replace(macro, declaration=_declaration(session, macro, types)),)
    return dict(macros)


def _declaration(session: Session, macro: Macro, types: list[str | None]) -> str:
    """Return a macro's parameters as SQL. Only the error of a wrong call shows their defaults."""
    call = f"{quote(macro.catalog, macro.schema, macro.name)}(rocky_unknown__ := NULL)"
    wrong = literal(f"FROM {call}" if macro.is_table else f"SELECT {call}")
    [(answer,)] = session.execute(f"SELECT {BUILTIN}.json_serialize_plan({wrong})")
    typed = [
        (name, f" {kind}" if kind else "") for name, kind in zip_longest(macro.parameters, types)
    ]
    listed = ", ".join(f'"?{re.escape(name)}"?{re.escape(kind)}( := .+)?' for name, kind in typed)
    found = re.search(rf"(?im)^\t[^(]+\({listed}\)$", json.loads(answer)["error_message"])
    defaults = found.groups("") if found else [""] * len(typed)
    return ", ".join(
        quote(name) + kind + default for (name, kind), default in zip(typed, defaults, strict=True)
    )


def _types(session: Session) -> dict[str, str]:
    types: defaultdict[str, str] = defaultdict(str)
    for catalog, schema, name in session.execute(_TYPES):
        [(definition,)] = session.execute(
            f"SELECT {BUILTIN}.typeof(CAST(NULL AS {quote(catalog, schema, name)}))"
        )
        types[fold(name)] += f"{schema}: {definition};"
    return dict(types)
