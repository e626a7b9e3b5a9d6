"""Spells in SQL a type that `DESCRIBE TABLE EXTENDED ... AS JSON` gives as a tree."""

from collections.abc import Mapping
from typing import Any

from rocky_engine.adapters.databricks.dialect import DIALECT
from rocky_engine.sql.names import IDENTIFIER


def spelt_type(tree: Mapping[str, Any]) -> str:
    match tree:
        case {"name": "array", "element_type": element}:
            return f"array<{spelt_type(element)}>"
        case {"name": "map", "key_type": key, "value_type": value}:
            return f"map<{spelt_type(key)},{spelt_type(value)}>"
        case {"name": "struct", "fields": fields}:
            members = (
                f"{_field_name(field['name'])}:{spelt_type(field['type'])}" for field in fields
            )
            return f"struct<{','.join(members)}>"
        case {"name": "decimal", "precision": precision, "scale": scale}:
            return f"decimal({precision},{scale})"
        case {"name": "varchar" | "char" as name, "length": length}:
            return f"{name}({length})"
        case {"name": "interval", "start_unit": start, "end_unit": end}:
            return f"interval {start}" if start == end else f"interval {start} to {end}"
        case {"name": "string", "collation": collation} if collation != "UTF8_BINARY":
            return f"string collate {collation}"
        case {"name": "timestamp_ltz"}:
            return "timestamp"
    return str(tree["name"])


def _field_name(name: str) -> str:
    return name if IDENTIFIER.fullmatch(name) and not name[0].isdigit() else DIALECT.quote(name)
