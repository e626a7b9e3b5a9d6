"""Finds the drafts: models whose files differ from what production last built or vouched for."""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from rocky_engine.adapters.capabilities import Capability
from rocky_engine.adapters.databases import read_only
from rocky_engine.compiler.written import blocking_checks, settings_keys, written_keys
from rocky_engine.model.graph import Graph, reachable
from rocky_engine.model.recorded import is_as_recorded
from rocky_engine.run.options import RunOptions
from rocky_engine.run.plan.request import warehouse_of
from rocky_engine.sql.names import fold
from rocky_engine.state.address import StoreAddress
from rocky_engine.state.ledger import Ledger
from rocky_engine.state.records import RunRecord
from rocky_engine.state.store import StoreAbsent, read_store

# The drafts above a model, each with the hash of its files as they are now.
Drafts = dict[str, str]


class _Published(NamedTuple):
    has_definition: bool  # production's last build or skip was of the model as it is written
    run: RunRecord  # the last that published its settings


def without_drafts(
    graph: Graph,
    options: RunOptions,
    *,
    by_hand: bool,
    own_runs: Collection[str],
    users_seeds: Collection[str],
    on_wait: Callable[[str], None],
) -> tuple[RunOptions, dict[str, Drafts]]:
    """Return options that publish no draft unasked, and each model left out with its drafts."""
    if by_hand:
        # A run loads the seeds that its models read. A new one has no table to read instead.
        others = [n for n in graph.seeds if n not in options.models and n not in users_seeds]
        published = _records_match(graph, _records(graph, options.state_path, others))
        edited = (name for name in published if not published[name])
        options = replace(options, built_elsewhere=options.built_elsewhere.union(edited))
        if graph.manifest.settings.classifications.masked_schema is None:
            return options, {}
    drafts = find_drafts(graph, options.state_path, own_runs, on_wait)
    drafts = [name for name in drafts if name not in users_seeds]
    if by_hand:
        # A person publishes the drafts that they chose, and not the masks of the others.
        unchosen = _with_readers(graph, [name for name in drafts if name not in options.models])
        return replace(options, unpublished=frozenset(unchosen)), {}
    left_out = _with_readers(graph, drafts)
    kept = tuple(name for name in options.models if name not in left_out)
    external = (m for m in map(graph.models.get, kept) if m and m.spec.is_external)
    options = replace(
        options,
        models=kept,
        expected_definitions={model.name: model.definition_key for model in external},
        publishes_no_drafts=True,
        other_steps=options.other_steps.difference(left_out),
        unordered=options.unordered.difference(left_out),
        # Otherwise the run would load a draft seed that a model reads through a user's view.
        built_elsewhere=options.built_elsewhere.union(set(graph.seeds).intersection(left_out)),
    )
    return options, left_out


def find_drafts(
    graph: Graph,
    state_path: StoreAddress,
    own_runs: Collection[str],
    on_wait: Callable[[str], None],
) -> list[str]:
    """Return the drafts. A new model is one too, unless production has nothing yet.

    What the Dagster runs in `own_runs` built does not count as production's, so a first build can
    take several steps. The warehouse is opened only for models that the store does not know.
    """
    names = [name for name in graph.stored if not graph.models[name].spec.follows]
    records = _records(graph, state_path, names)
    stamped = _stamps_match(graph, [name for name in names if name not in records], on_wait)
    published = stamped | _records_match(graph, records)
    is_first = not stamped and all(e.run.dagster_run_id in own_runs for e in records.values())
    return [name for name in names if not published.get(name, is_first)]


class RecordedDrafts:
    """What the store alone can say of drafts. A sensor asks this, and so opens no warehouse."""

    def __init__(self, graph: Graph, state_path: StoreAddress) -> None:
        self._graph = graph
        # For each model that the store knows, whether production has what its files say.
        self._published = _records_match(graph, _records(graph, state_path, graph.stored))

    @cached_property
    def _written(self) -> dict[str, str]:
        return written_keys(self._graph)

    def left_out(self, among: Collection[str]) -> dict[str, Drafts]:
        """Return those of these models that a run would leave out, each with its drafts."""
        published = self._published
        drafts = [
            n for n in self._graph.stored if n in among and published and not published.get(n)
        ]
        found = _with_readers(self._graph, drafts)
        return {name: found[name] for name in found if name in among}

    def is_still_draft(self, name: str, key: object) -> bool:
        """Return whether a draft that had the hash `key` is neither published nor undone."""
        if name in self._published:
            return not self._published[name]
        # Without a record only a run can tell, so each further edit gets one.
        return self._written.get(name) == key


def _with_readers(graph: Graph, drafts: Collection[str]) -> dict[str, Drafts]:
    """Map the drafts, and the models whose SQL or checks depend on them, to those drafts."""
    readers = {name: [*children] for name, children in graph.children.items()}
    for name, model in graph.models.items():
        tested = (n for test in graph.manifest.tool_checks.get(name, ()) for n in test.reads)
        for other in (*model.compared_with, *tested):
            readers[other].append(name)
    written = written_keys(graph) if drafts else {}
    found: dict[str, Drafts] = {}
    for draft in drafts:
        for name in reachable([draft], readers):
            found.setdefault(name, {})[draft] = written[draft]
    return found


def _records(graph: Graph, state_path: StoreAddress, names: Iterable[str]) -> dict[str, _Published]:
    found, warehouse = {}, warehouse_of(graph.manifest.adapter)
    with suppress(StoreAbsent), read_store(state_path) as store:
        ledger = Ledger(store)
        last = ledger.last_published
        for name in names:
            target = graph.models[name].spec.target
            if (entry := last(name, target)) is None:
                continue
            run = (entry if entry.run.request else last(name, target, by_run=True) or entry).run
            place = (run.request and run.request.warehouse, fold(entry.table.catalog))
            if place[0] is None or place == (warehouse, fold(target.catalog)):
                # A run of version 0.1 has no settings, and only its SQL can vouch for it.
                is_old = run.request is None or run.request.settings is None
                is_same = is_as_recorded(graph, ledger, entry.execution, any_values=is_old)
                found[name] = _Published(is_same, run)
    return found


def _records_match(graph: Graph, records: Mapping[str, _Published]) -> dict[str, bool]:
    settings = settings_keys(graph, records)

    def has_same_settings(name: str, run: RunRecord) -> bool:
        if run.request is None or run.request.settings is None:
            return name not in settings or run.config_hash == graph.manifest.config_hash
        # A new check lets no other rows through, but the loss of one does.
        lost = {*run.request.blocking_checks.get(name, ())} - {*blocking_checks(graph, name)}
        return run.request.settings.get(name) == settings.get(name) and not lost

    return {
        name: has_definition and has_same_settings(name, run)
        for name, (has_definition, run) in records.items()
    }


def _stamps_match(
    graph: Graph, names: Collection[str], on_wait: Callable[[str], None]
) -> dict[str, bool]:
    """Return, for each of these models that has a table, whether its stamp matches its files.

    A stamp does not say which masks were published, so it cannot vouch for a classified model.
    """
    database = graph.manifest.adapter.database
    if not names or (
        graph.manifest.adapter.can(Capability.DATABASE_FILES)
        and not (database and database.exists())
    ):
        return {}
    databases = read_only(graph.manifest.adapter.databases)
    with graph.manifest.adapter.open(databases, on_wait) as warehouse:
        relations, dialect = warehouse.catalog().relations, warehouse.dialect
    found = {}
    for model in (graph.models[name] for name in names):
        if relation := relations.get(model.spec.target):
            logic = model.logic_key(model.spec.target, dialect)
            stamp = relation.stamp
            is_classified = bool(model.spec.classification or (stamp and stamp.tags))
            found[model.name] = stamp is not None and stamp.logic == logic and not is_classified
    return found
