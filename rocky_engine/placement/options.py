"""The options that say where a run writes, and where it reads the models that it leaves out."""

from dataclasses import dataclass
from pathlib import Path

from rocky_engine.state.address import StoreAddress


@dataclass(frozen=True, kw_only=True)
class PlacementOptions:
    defer: bool = False
    defer_to: str | None = None
    defer_to_state: StoreAddress | None = None
    defer_run_id: str | None = None
    defer_database: Path | None = None
    # Models that another step of the same Dagster run builds. They are not deferred.
    built_elsewhere: frozenset[str] = frozenset()

    target: str | None = None
    branch: str | None = None
    shadow: bool = False
    shadow_suffix: str | None = None
    shadow_schema: str | None = None
