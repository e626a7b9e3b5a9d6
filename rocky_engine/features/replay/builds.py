"""The builds behind a run's tables, and which of them read which, from the store alone."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from graphlib import TopologicalSorter

from pydantic import TypeAdapter, ValidationError

from rocky_engine.errors import SqlError
from rocky_engine.features.reports.recorded_run import RecordedRun, reading_run
from rocky_engine.model.strategy import Strategy, traits_of
from rocky_engine.sql.analysis import analyze
from rocky_engine.sql.names import TableName
from rocky_engine.sql.query import Hazard, Query, TableRef
from rocky_engine.state.address import StoreAddress
from rocky_engine.state.evidence import InputEvidence, TableEvidence
from rocky_engine.state.ledger import Ledger
from rocky_engine.state.records import Execution, ModelStatus, Provenance, Recipe

_STRATEGY: TypeAdapter[Strategy] = TypeAdapter(Strategy)


@dataclass(frozen=True)
class RecordedBuild:
    """What made one of the run's tables. For a skipped model, that was in an earlier run."""

    execution: Execution  # the skip itself, if the store has lost the build
    recipe: Recipe | None
    query: Query | None
    strategy: Strategy | None
    parents: tuple[str | None, ...]  # for each of query.tables: the run's model, if it is one

    @property
    def name(self) -> str:
        return self.execution.model_name

    @property
    def is_view(self) -> bool:
        return traits_of(self.execution.strategy).relation == "view"

    @property
    def provenance(self) -> Provenance:
        return self.execution.provenance or Provenance()

    @property
    def evidence(self) -> tuple[InputEvidence, ...]:
        inputs = self.execution.inputs
        return self.provenance.definitions if inputs is None else inputs

    @property
    def recorded_hash(self) -> str | None:
        return self.execution.output_hash or self.recorded_content

    @property
    def recorded_content(self) -> str | None:
        """Return the recorded hash of the rows, or None if the data version is only a build id."""
        version = self.execution.data_version
        return None if version == self.execution.build_id else version

    @cached_property
    def impure(self) -> tuple[str, ...]:
        is_dated_now = self.strategy and self.strategy.keeps_history and not self.strategy.dated_by
        clock = ["a snapshot without `updated_at` reads the clock"] if is_dated_now else []
        return (*self._constructs(Hazard.IMPURE, self.provenance.impure), *clock)

    @cached_property
    def opaque(self) -> tuple[str, ...]:
        return self._constructs(Hazard.OPAQUE, self.provenance.opaque)

    def _constructs(self, hazard: Hazard, recorded: tuple[str, ...]) -> tuple[str, ...]:
        """Return the recorded constructs with this hazard, and any more that the recipe has.

        The gate records none that `[skip] deterministic` allows, so the recipe is read as well.
        """
        if self.query is None:
            return recorded
        macros = {
            definition.name
            for definition in self.provenance.definitions
            if definition.kind == "macro"
        }
        calls = (call.finding for call in self.query.calls if call.name not in macros)
        own = (f.construct for f in (*self.query.findings, *calls) if f and f.hazard is hazard)
        new = (
            construct
            for construct in own
            if not any(known.startswith(construct) for known in recorded)
        )
        return (*recorded, *dict.fromkeys(new))


@dataclass(frozen=True)
class Builds:
    recorded: RecordedRun
    asked: tuple[str, ...]  # the models to report on
    by_name: dict[str, RecordedBuild]  # those and their upstreams in the run, parents first

    @cached_property
    def tables(self) -> dict[TableName, str]:
        """Return every table of the run with its model. To a replay, a seed's table is a source."""
        records = self.recorded.records
        return {
            execution.table: execution.model_name
            for execution in records
            if not _is_seed(execution)
        }

    def with_views(self, build: RecordedBuild) -> list[RecordedBuild]:
        """Return the build, and the run's views that it reads, directly or through one another."""
        found = {build.name: build}
        pending = [build]
        while pending:
            for parent in self.parents(pending.pop()):
                if parent.is_view and parent.name not in found:
                    found[parent.name] = parent
                    pending.append(parent)
        return list(found.values())

    def parents(self, build: RecordedBuild) -> Iterator[RecordedBuild]:
        return (self.by_name[name] for name in dict.fromkeys(build.parents) if name)

    def upstreams(self, build: RecordedBuild) -> list[RecordedBuild]:
        """Return the run's models whose definitions or rows the build read."""
        parts = self.with_views(build)
        return list({p.name: p for part in parts for p in self.parents(part)}.values())


def read_builds(state_path: StoreAddress, target: str, model: str | None) -> Builds:
    with reading_run(state_path, target) as (ledger, recorded):
        executed = recorded.executed(model)
        asked = tuple(
            execution.model_name for execution in executed if model or not _is_seed(execution)
        )
        records = {execution.model_name: execution for execution in recorded.records}
        tables = {
            execution.table: name for name, execution in records.items() if not _is_seed(execution)
        }
        found: dict[str, RecordedBuild] = {}
        pending = list(asked)
        for name in pending:
            if name not in found:
                found[name] = _read_build(ledger, records[name], tables)
                pending += filter(None, found[name].parents)
    order = TopologicalSorter({name: filter(None, build.parents) for name, build in found.items()})
    return Builds(recorded, asked, {name: found[name] for name in order.static_order()})


def full_name(ref: TableRef, view: TableName | None) -> tuple[str, ...]:
    """Return a reference's name. In a view's recipe, a bare name is in the view's own schema."""
    return (*view.parts[:2], *ref.parts) if view and len(ref.parts) == 1 else ref.parts


def _is_seed(execution: Execution) -> bool:
    return traits_of(execution.strategy).loads_file


def _seed_as_source(ledger: Ledger, evidence: InputEvidence) -> InputEvidence:
    if isinstance(evidence, TableEvidence) and evidence.model and evidence.build_id:
        made = ledger.build(evidence.build_id)
        if made and _is_seed(made.execution):
            return evidence.model_copy(update={"model": None})
    return evidence


def _read_build(ledger: Ledger, record: Execution, tables: dict[TableName, str]) -> RecordedBuild:
    if record.status is ModelStatus.SKIPPED:
        vouched = ledger.build(str(record.build_id))
        if vouched is None:
            return RecordedBuild(record, None, None, None, ())
        record = vouched.execution.model_copy(update={"model_name": record.model_name})
    if record.inputs:
        inputs = tuple(_seed_as_source(ledger, evidence) for evidence in record.inputs)
        record = record.model_copy(update={"inputs": inputs})
    recipe = ledger.recipe(record.recipe_hash)
    if recipe:
        with suppress(SqlError, ValidationError):
            # The settings' validators expect TOML, which has no null.
            settings = {key: value for key, value in recipe.strategy.items() if value is not None}
            query, strategy = analyze(recipe.sql), _STRATEGY.validate_python(settings)
            view = record.table if strategy.relation == "view" else None
            # A recipe names a model's table in full, so any shorter name is a source.
            names = (full_name(ref, view) for ref in query.tables)
            parents = (
                tables.get(TableName(*parts)) if len(parts) == 3 else None for parts in names
            )
            return RecordedBuild(record, recipe, query, strategy, tuple(parents))
    return RecordedBuild(record, recipe, None, None, ())
