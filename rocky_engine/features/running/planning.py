"""Compiles a pipeline as a run's options ask."""

from dataclasses import replace

from rocky_engine.loaders.load import compile_pipeline
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.model.graph import Graph
from rocky_engine.placement.defer import Deferral
from rocky_engine.placement.destination import choose_destination
from rocky_engine.run.options import RunOptions
from rocky_engine.run.plan.planner import Plan, make_plan


def parsed_for(pipeline: Pipeline, options: RunOptions) -> Pipeline:
    """Return the pipeline, for the target and the variables of these options if it is dbt's."""
    if not pipeline.is_dbt:
        return pipeline
    from rocky_engine.features.dbt.launching import tool_arguments

    wanted = tool_arguments(options)
    return replace(pipeline, tool_arguments=wanted) if wanted else pipeline


def compile_for(pipeline: Pipeline, options: RunOptions) -> Graph:
    return compile_pipeline(
        parsed_for(pipeline, options),
        options.variables,
        # The repair may have removed a variable's last use, and only dbt knows those that it uses.
        refuse_unused=not (options.resumed_from or (options.dag and pipeline.project.dbt_folders)),
        write_cache=not options.dry_run,
    )


def plan_for(pipeline: Pipeline, options: RunOptions) -> Plan:
    return make_plan(compile_for(pipeline, options), options)


def outline_of(graph: Graph, options: RunOptions) -> Plan:
    """Return the plan of a run of `options.models`, or of all. It is not for building.

    Only dbt can plan its builds, but where they are written is known.
    """
    if not graph.manifest.targets:
        return make_plan(graph, options)
    is_whole = not (options.models or options.exclude or options.tests is not None)
    named = {graph.find(name).name for name in options.models}
    selected = tuple(name for name in graph.stored if is_whole or name in named)
    return Plan(graph, options, selected, choose_destination(graph, options), Deferral())
