"""What a run of dbt will do: its selection, in dbt's terms, and what it defers."""

from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import replace
from functools import cache

from rocky_engine.errors import RunRefused, UsageError
from rocky_engine.features.dbt.deferring import defer
from rocky_engine.loaders.dbt.internals import CHOSEN, Build, externals
from rocky_engine.loaders.dbt.nodes import DbtNode, DbtTest
from rocky_engine.model.graph import Graph
from rocky_engine.placement.defer import Deferral
from rocky_engine.placement.destination import choose_destination
from rocky_engine.placement.production import ProductionState, read_production
from rocky_engine.run.options import RunOptions
from rocky_engine.run.plan.planner import Plan, check_partitions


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
        # Production is recorded as no target, which to a resumed run would mean the default.
        tool_arguments=_with_target(options.tool_arguments, targets.current),
    )
    ids = project.ids
    if project.rocky_models:
        externals.link(build, graph)
    with ExitStack() as stack:

        @cache
        def production() -> ProductionState:
            if targets.production is None and not options.defer_to_state:
                raise UsageError(
                    "no output of the dbt profile is known to be production",
                    hint="name it `prod`, or set `production_target` on the pipeline in rocky.toml",
                )
            store = options.defer_to_state or options.state_path
            return stack.enter_context(
                read_production(store, options.defer_run_id, options.is_preview)
            )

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
                (parent, reader.name)
                for reader in readers
                if reader.id in chosen
                for parent in project.models_read_by(reader)
            ]
            for name in (model.name for model in project.rocky_models if model.id in chosen):
                parents = (*graph.stored_parents(name), *graph.models[name].compared_with)
                read += ((parent, name) for parent in parents)
            state = None if options.defer_to else production()
            deferral = defer(graph, selected, read, destination, options, state)
            tables = {name: read.table for name, read in deferral.tables.items() if read}
            build.defer({ids[name]: table for name, table in tables.items()})
            externals.defer_sources(build, tables)
    plan = Plan(graph, options, selected, destination, deferral)
    check_partitions(plan)
    return plan, chosen


def _with_target(arguments: tuple[str, ...], target: str) -> tuple[str, ...]:
    return arguments if arguments[-2:] == ("--target", target) else (*arguments, "--target", target)
