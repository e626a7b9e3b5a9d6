"""The folder of a model's Delta table, in production and in a redirected run."""

import glob
import re
from pathlib import Path

from rocky_engine.hashing import digest
from rocky_engine.loaders.files import label
from rocky_engine.loaders.project import Project
from rocky_engine.model.model import Model
from rocky_engine.model.strategy import ContentAddressed
from rocky_engine.sql.names import TableName, fold, literal


def production_folder(project: Project, model: Model) -> Path | None:
    """None for a model of another strategy."""
    strategy = model.strategy
    return project.path(strategy.storage_prefix) if isinstance(strategy, ContentAddressed) else None


def redirected_folder(project: Project, database: Path | None, table: TableName) -> Path:
    """One folder for each physical table, and none of them near production's."""
    file = label(database, project.root) if database else None
    name = f"{path_segment(fold(table.table))}-{digest(file, table.key[1:])[:12]}"
    return schema_folder(project, table.schema) / name


def schema_folder(project: Project, schema: str) -> Path:
    """Holds every redirected table of that schema."""
    name = fold(schema)
    return project.path(".rocky/lake") / f"{path_segment(name)}-{digest(name)[:12]}"


def path_segment(text: str) -> str:
    """Only a label: it is safe in any file system and URL, and is never read back."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", text)[:64]


def path_literal(path: Path) -> str:
    """For DuckDB's readers, which take every path for a glob."""
    return literal(glob.escape(str(path)))
