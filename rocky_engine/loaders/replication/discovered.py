"""The source tables that a replication pipeline last found, kept so that it loads offline."""

from contextlib import suppress
from pathlib import Path

from rocky_engine.documents import Value
from rocky_engine.hashing import digest
from rocky_engine.paths import replace_file


class SourceTable(Value):
    name: str
    columns: tuple[str, ...] | None = None  # read only where a check depends on them


class SourceSchema(Value):
    name: str
    tables: tuple[SourceTable, ...]


class Discovered(Value):
    settings: str  # a hash of those that it was found with
    schemas: tuple[SourceSchema, ...]


def read_discovered(root: Path, pipeline: str, settings: str) -> Discovered | None:
    with suppress(OSError, ValueError):
        found = Discovered.model_validate_json(_path(root, pipeline).read_bytes())
        return found if found.settings == settings else None
    return None


def write_discovered(root: Path, pipeline: str, found: Discovered) -> None:
    """Save the list if the folder can be written. A run does not need it, and lists anew."""
    with suppress(OSError):
        replace_file(_path(root, pipeline), found.model_dump_json(indent=1).encode())


def _path(root: Path, pipeline: str) -> Path:
    return root / ".rocky" / "discovered" / f"{digest(pipeline)[:16]}.json"
