"""The folder of a model's Delta table in a redirected run."""

import glob
import re
from pathlib import Path

from rocky_engine.hashing import digest
from rocky_engine.paths import label
from rocky_engine.sql.names import TableName, fold, literal


def redirected_folder(root: Path, database: Path | None, table: TableName) -> Path:
    """One folder for each physical table, and none of them near production's."""
    file = label(database, root) if database else None
    name = f"{path_segment(fold(table.table))}-{digest(file, table.key[1:])[:12]}"
    return schema_folder(root, table.schema) / name


def schema_folder(root: Path, schema: str) -> Path:
    """Holds every redirected table of that schema."""
    name = fold(schema)
    return (root / ".rocky/lake").resolve() / f"{path_segment(name)}-{digest(name)[:12]}"


def path_segment(text: str) -> str:
    """Only a label: it is safe in any file system and URL, and is never read back."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", text)[:64]


def path_literal(path: Path) -> str:
    """For DuckDB's readers, which take every path for a glob."""
    return literal(glob.escape(str(path)))
