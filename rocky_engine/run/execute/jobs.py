"""The job that a model's strategy gets in a run."""

from collections.abc import Callable
from dataclasses import replace

from rocky_engine.model.seed import Seed
from rocky_engine.run.plan.context import RunContext
from rocky_engine.sql.names import TableName
from rocky_engine.strategies.job import Job
from rocky_engine.strategies.seeds.hooks import confined


def job_for(
    run: RunContext, name: str, sql: str, notify: Callable[[str], None] = lambda message: None
) -> Job:
    """Return a model's job. `notify` is told of seed hooks that a development run leaves out."""
    plan, write, privacy = run.plan, run.writes[name], run.privacy
    spec, table = plan.graph.models[name].spec, plan.destination.tables[name]

    def hides(column: str | None) -> bool:
        if not privacy:  # a run of the seeds alone does not see the tags of their readers
            return plan.graph.manifest.adapter.hides_values()
        return privacy.hides(name, column) if column else privacy.hides_any(name)

    def seed_for(target: TableName) -> Seed:
        assert spec.seed is not None
        seed = replace(spec.seed, hides=hides)
        if target != table:
            return confined(seed, target, plan.graph.manifest.adapter, lambda message: None)
        return (
            confined(seed, table, plan.graph.manifest.adapter, notify)
            if plan.is_development
            else seed
        )

    return Job(
        table,
        sql,
        write.existing,
        write.starts_afresh,
        write.partitions,
        folder=plan.destination.folders.get(name),
        follows_source=spec.follows is not None,
        asked=plan.options.wanted_partitions(spec.strategy.local_zone or "UTC").interval,
        seed_for=seed_for if spec.seed else None,
        refuses_edits=plan.options.publishes_no_drafts,
    )
