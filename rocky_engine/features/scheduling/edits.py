"""Finds the models whose definition differs from production's, for the defer sensor."""

from dataclasses import dataclass
from functools import partial

from rocky_engine.documents import Value
from rocky_engine.errors import RunRefused
from rocky_engine.hashing import digest
from rocky_engine.model.graph import Graph
from rocky_engine.model.selection import select_models
from rocky_engine.model.strategy import External, Strategy
from rocky_engine.placement.production import ProductionState
from rocky_engine.state.address import StoreAddress
from rocky_engine.state.leases import is_being_written
from rocky_engine.state.ledger import Ledger
from rocky_engine.state.store import StoreAbsent, read_store

# Beyond this many, a cursor holds one hash for all of them.
_ITEMIZED = 200


class EditsCursor(Value):
    """The sensor's cursor: a hash for each edit that it has asked to have built."""

    marks: tuple[str, ...] = ()


@dataclass(frozen=True)
class Edits:
    models: tuple[str, ...]  # to build, parents first
    # Whether one of them would otherwise keep rows that an earlier edit built.
    needs_full_refresh: bool
    _marks: tuple[str, ...]
    production_dagster_run: str | None  # the one behind production's newest run

    @property
    def cursor(self) -> EditsCursor:
        is_short = len(self._marks) <= _ITEMIZED
        return EditsCursor(marks=self._marks if is_short else (digest(self._marks)[:16],))

    def were_requested(self, cursor: EditsCursor) -> bool:
        """Return whether all of these edits were asked for already, perhaps among others."""
        return cursor == self.cursor or set(self._marks) <= set(cursor.marks)


def find_edits(
    graph: Graph, state_path: StoreAddress, run_id: str | None, *, children: bool
) -> Edits:
    """Return the models that `state:modified` selects. It raises if production has never run."""
    adapter = graph.manifest.adapter
    if is_being_written(adapter, adapter.databases, graph.owners, state_path):
        raise RunRefused("a run holds the warehouse, and may be building what looks edited")
    hint = "run production once, or point `defer_to_state` at production's store"
    try:
        with read_store(state_path) as store:
            ledger = Ledger(store)
            newest = ledger.newest_production_run()
            if newest is None:
                raise RunRefused(f"the state store {state_path} holds no production run", hint=hint)
            is_modified = partial(ProductionState(state_path, ledger, run_id).is_modified, graph)
            selector = "state:modified+" if children else "state:modified"
            models = select_models(graph, select=[selector], is_modified=is_modified)
    except StoreAbsent as absent:
        raise RunRefused(absent.message, hint=hint) from None

    # A mark covers the ancestors too: undoing a parent's edit outdates the child's build.
    marks: dict[str, str] = {}
    for name, model in graph.models.items():
        above = sorted(marks[parent] for parent in model.parents)
        marks[name] = digest(name, model.definition_key, above)[:12]
    strategies = (graph.models[name].spec.strategy for name in models)
    return Edits(
        models,
        any(map(_needs_refresh, strategies)),
        tuple(sorted(marks[name] for name in models)),
        newest.dagster_run_id,
    )


def _needs_refresh(strategy: Strategy) -> bool:
    if isinstance(strategy, External):
        return strategy.materialization == "incremental"
    # A partition that is built is replaced whole, and refreshing would build all the others.
    return strategy.keeps_rows and not strategy.partitioning
