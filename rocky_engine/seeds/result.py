"""What `rocky seed` reports."""

from pydantic import Field

from rocky_engine.documents import Document, Value


class SeedTable(Value):
    name: str
    target: str  # empty when the sidecar could not be read
    rows: int = 0
    columns: int = 0
    duration_ms: int = 0
    skipped: bool | None = None
    warnings: tuple[str, ...] | None = None
    error: str | None = None
    data_version: str | None = Field(None, exclude=True)


class SeedResult(Document):
    command: str = "seed"
    seeds_dir: str
    tables_loaded: int
    tables_skipped: int
    tables_failed: int
    duration_ms: int
    tables: tuple[SeedTable, ...]
    interrupted: bool | None = None
