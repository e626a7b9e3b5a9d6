"""`make run`: takes the example through Dagster, step by step, in a scratch copy."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import dagster as dg
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from example_project.forecast import departures_forecast
from example_project.raw_data import raw_tables
from rocky_dagster import RockyProject, RockyResource, rocky_definitions

_QUIET = {"console": {"config": {"log_level": "ERROR"}}}
_PIPED_WIDTH = 150


@dataclass(frozen=True)
class ModelEvent:
    model: str
    decision: str
    slices: str | None  # such as "1 of 59 days"
    rows: int
    reason: str
    table: str
    deferred: dict[str, str]


@dataclass(frozen=True)
class Step:
    title: str
    events: list[ModelEvent]

    @property
    def built(self) -> set[str]:
        return {event.model for event in self.events if event.decision == "build"}


def copy_project(folder: Path) -> Path:
    source = Path(__file__).parent
    hidden = shutil.ignore_patterns(".*")
    for part in ("models", "seeds"):
        shutil.copytree(source / part, folder / part, ignore=hidden, dirs_exist_ok=True)
    shutil.copy(source / "rocky.toml", folder)
    return folder


def tour(root: Path, instance: dg.DagsterInstance) -> Iterator[Step]:
    def production(through_month: int) -> list[ModelEvent]:
        rocky = RockyResource(project=RockyProject(root))
        return _materialize(rocky, instance, dg.AssetSelection.all(), through_month)

    yield Step("First build: January's flights", production(1))
    yield Step("Nothing changed", production(1))
    yield Step("February's flights and weather arrive", production(2))

    first_flight = "month = 1 AND day = 1 AND carrier = 'UA' AND flight = 1545"
    _correct(root, f"UPDATE raw.flights SET dep_delay = 92, arr_delay = 101 WHERE {first_flight}")
    yield Step("The delay of a flight on 1 January is corrected in place", production(2))

    _correct(root, "UPDATE raw.planes SET seats = 150 WHERE tailnum = 'N14228'")
    yield Step("One aircraft's number of seats is corrected in place", production(2))

    _edit(root, "carrier_monthly", "count_if(is_cancelled)", "sum(is_cancelled::INTEGER)")
    yield Step("carrier_monthly is refactored, with the same result", production(2))

    _edit(root, "route_summary", "median(flights", "mean(flights")
    _edit(root, "route_summary", "median_delay", "mean_delay")
    development = RockyResource(
        project=RockyProject(root, target="dev", state_path="dev-state.db"),
        defer_to_state=RockyProject(root).state_path,
    )
    one_model = dg.AssetSelection.assets(["flights", "marts", "route_summary"])
    title = "route_summary is edited and built for development, deferred to production's state"
    yield Step(title, _materialize(development, instance, one_model, None))


def _correct(root: Path, statement: str) -> None:
    with RockyResource(project=RockyProject(root)).connect() as connection:
        connection.execute(statement)


def _edit(root: Path, mart: str, old: str, new: str) -> None:
    path = root / "models" / "marts" / f"{mart}.sql"
    path.write_text(path.read_text().replace(old, new))


def _materialize(
    rocky: RockyResource,
    instance: dg.DagsterInstance,
    selection: dg.AssetSelection,
    through_month: int | None,
) -> list[ModelEvent]:
    python_assets = [raw_tables, departures_forecast]
    defs = rocky_definitions(rocky.project, assets=python_assets, operations=False)
    ops = {"raw_tables": {"config": {"through_month": through_month}}} if through_month else {}
    result = dg.materialize(
        [asset for asset in defs.assets or () if isinstance(asset, dg.AssetsDefinition)],
        selection=selection,
        resources={"rocky": rocky},
        instance=instance,
        run_config={"ops": ops, "loggers": _QUIET},
    )
    events = []
    for event in result.get_asset_materialization_events():
        materialization = event.step_materialization_data.materialization
        values = {key: entry.value for key, entry in materialization.metadata.items()}
        is_seed = materialization.asset_key.path[1:2] == ["seeds"]
        if "rocky/run_id" in values and not is_seed:  # Python assets have no run id
            events.append(_model_event(materialization.asset_key, values))
    return sorted(events, key=lambda event: event.table.split(".")[1] != "staging")


def _model_event(key: dg.AssetKey, values: dict[str, Any]) -> ModelEvent:
    return ModelEvent(
        model=key.path[-1],
        decision=values["rocky/decision"],
        slices=values.get("rocky/slices"),
        rows=values["dagster/row_count"],
        reason=values["rocky/reason"],
        table=values["rocky/table"],
        deferred=values.get("rocky/deferred", {}),
    )


def _print(console: Console, number: int, step: Step) -> None:
    skipped = len(step.events) - len(step.built)
    console.print(f"\n[bold]{number}. {step.title}[/]: {len(step.built)} built, {skipped} skipped")
    table = Table("Model", "Decision", "Rows", "Reason", box=box.SIMPLE_HEAD, show_edge=False)
    table.columns[2].justify = "right"
    table.columns[0].no_wrap = table.columns[1].no_wrap = True
    # A plain skip says nothing new, so those share one line.
    plain = [e for e in step.events if e.decision == "skip" and ";" not in e.reason]
    for event in step.events:
        if event not in plain:
            decision = f"{event.decision} {event.slices or ''}"
            table.add_row(event.model, decision, f"{event.rows:,}", Text(event.reason))
    if plain:
        table.add_row(f"({len(plain)} models)", "skip", "", Text(plain[0].reason))
    console.print(table)
    for event in step.events:
        if event.deferred:
            reads = ", ".join(event.deferred.values())
            console.print(Text(f" It wrote {event.table} and read {reads}."))


def main() -> None:
    console = Console()
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    with TemporaryDirectory() as scratch, dg.DagsterInstance.ephemeral() as instance:
        for number, step in enumerate(tour(copy_project(Path(scratch)), instance), 1):
            _print(console, number, step)
    console.print("\nTo see the project in Dagster's UI: make dev")


if __name__ == "__main__":
    main()
