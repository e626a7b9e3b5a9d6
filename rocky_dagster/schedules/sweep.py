"""`rocky state retention sweep` as a Dagster job."""

import dagster as dg

from rocky_dagster.errors import as_failure
from rocky_dagster.naming import named
from rocky_dagster.project import RockyProject
from rocky_dagster.schedules.single_op import schedule_of
from rocky_engine import api

_COUNTS = {
    f"{domain}_{fate}" for domain in ("runs", "lineage", "audit") for fate in ("deleted", "kept")
}


def rocky_sweep_schedule(
    project: RockyProject,
    *,
    cron: str = "45 0 * * *",
    default_status: dg.DefaultScheduleStatus = dg.DefaultScheduleStatus.STOPPED,
) -> dg.ScheduleDefinition:
    """Apply `[state.retention]` to the project's store at `cron`, in UTC.

    The schedule brings its job, `rocky_PIPELINE_sweep`, which can also be launched by hand.
    """
    description = "Deletes the history that [state.retention] no longer keeps."

    @dg.op(name=named(project, "sweep_history"), description=description)
    def sweep(context: dg.OpExecutionContext) -> dg.Output[None]:
        with as_failure():
            report = api.sweep_store(project.state_path, project._reload().project.config.state)
        context.log.info(report.message or f"Deleted {report.runs_deleted} runs")
        counts = report.model_dump(include=_COUNTS)
        return dg.Output(None, metadata={f"rocky/{name}": n for name, n in counts.items()})

    return schedule_of(sweep, named(project, "sweep"), cron, default_status)
