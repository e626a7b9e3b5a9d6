"""Compiles a pipeline as a run's options ask."""

from rocky_engine.loaders.load import compile_pipeline
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.model.graph import Graph
from rocky_engine.run.options import RunOptions
from rocky_engine.run.plan.planner import Plan, make_plan


def compile_for(pipeline: Pipeline, options: RunOptions) -> Graph:
    return compile_pipeline(
        pipeline,
        options.variables,
        refuse_unused=not options.resumed_from,  # the repair may have removed a variable's last use
        write_cache=not options.dry_run,
    )


def plan_for(pipeline: Pipeline, options: RunOptions) -> Plan:
    return make_plan(compile_for(pipeline, options), options)
