"""What a run of dbt will do: its selection, in dbt's terms, and what it defers."""

from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import replace
from functools import cache

from rocky_engine.errors import RunRefused, UsageError
from rocky_engine.features.dbt.deferring import defer
from rocky_engine.loaders.dbt.internals import CHOSEN, Build
from rocky_engine.loaders.dbt.nodes import DbtNode, DbtTest
from rocky_engine.model.graph import Graph
from rocky_engine.placement.defer import Deferral
from rocky_engine.placement.destination import choose_destination
from rocky_engine.placement.production import ProductionState, read_production
from rocky_engine.run.options import RunOptions
from rocky_engine.run.plan.planner import Plan


def selection_arguments(options: RunOptions) -> list[str]:
    is_exact, window = options.tests is not None, options.time_window
    chosen = [f"state:{CHOSEN}"] if options.models or is_exact else []
    flags = {
        "--select": [*options.select, *chosen],
        "--exclude": options.exclude,
        "--indirect-selection": ["empty"] if is_exact else [],
        "--event-time-start": [f"{window.start:%Y-%m-%d %H:%M:%S}"] if window else [],
        "--event-time-end": [f"{window.end:%Y-%m-%d %H:%M:%S}"] if window else [],
    }
    return [word for flag, given in flags.items() for one in given for word in (flag, one)]


def plan_build(build: Build, graph: Graph, options: RunOptions) -> tuple[Plan, set[str]]:
    """Return the plan, and the ids of all that dbt has selected, tests included."""
    graph.require_runnable()
    for name, key in options.expected_definitions.items():
        if graph.find(name).definition_key != key:
            raise RunRefused(
                "it was edited as this run started, and the edit may be a draft",
                hint="run again",
                model=name,
            )
    project, targets = build.project, graph.manifest.targets
    assert targets
    options = replace(
        options,
        target=targets.recorded(targets.current),
        full_refresh=build.is_full_refresh,
        parallel=build.threads,
    )
    ids = {node.name: node.id for node in project.nodes}
    with ExitStack() as stack:

        @cache
        def production() -> ProductionState:
            if targets.production is None and not options.defer_to_state:
                raise UsageError(
                    "no output of the dbt profile is known to be production",
                    hint="name it `prod`, or set `production_target` on the pipeline in rocky.toml",
                )
            store = options.defer_to_state or options.state_path
            return stack.enter_context(read_production(store, options.defer_run_id))

        def where(holds: Callable[[str], object]) -> Callable[[], Collection[str]]:
            return lambda: [key for name, key in ids.items() if holds(name)]

        def is_modified(name: str) -> bool:
            return production().is_modified(graph, name)

        named = {graph.find(name).name for name in options.models}
        chosen = build.select(
            {
                CHOSEN: lambda: [*where(named.__contains__)(), *(options.tests or ())],
                "modified": where(is_modified),
                "unmodified": where(lambda name: not is_modified(name)),
                "new": where(lambda name: not production().entry(name)),
                "old": where(lambda name: production().entry(name)),
            }
        )
        selected = tuple(name for name in graph.stored if ids.get(name) in chosen)
        destination, deferral = choose_destination(graph, options), Deferral()
        if options.defers:
            readers: list[DbtNode | DbtTest] = [*project.nodes, *project.tests]
            read = [
                (project.by_id[key].name, reader.name)
                for reader in readers
                for key in reader.parents
                if reader.id in chosen and key in project.by_id
            ]
            state = None if options.defer_to else production()
            deferral = defer(graph, selected, read, destination, options, state)
            build.defer({ids[name]: read.table for name, read in deferral.tables.items() if read})
    return Plan(graph, options, selected, destination, deferral), chosen
