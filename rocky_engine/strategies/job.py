"""What a strategy is given, and what it reports."""

from dataclasses import dataclass

from rocky_engine.sql.names import TableName
from rocky_engine.warehouse.facts import Relation


@dataclass(frozen=True)
class Job:
    table: TableName
    query: str
    existing: Relation | None
    full_refresh: bool
    filter_predicate: str | None  # the text in `query` that stands for @incremental_filter

    @property
    def starts_afresh(self) -> bool:
        """Whether there are no earlier rows to keep."""
        return self.full_refresh or self.existing is None or self.existing.kind == "view"


@dataclass(frozen=True)
class Written:
    rows_affected: int | None = None  # None: as many as the table has
    kept_rows: bool = False  # the table may still hold rows of an earlier build
