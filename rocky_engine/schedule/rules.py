"""A pipeline's schedule, with what it inherits filled in."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta

from rocky_engine.compile.graph import Graph
from rocky_engine.errors import ProjectError
from rocky_engine.project.freshness import Freshness
from rocky_engine.schedule.cron import Cron

_LONGEST_BUDGET_SECONDS = 1000 * 365 * 86_400  # more would overflow a date


@dataclass(frozen=True, kw_only=True)
class Rules:
    pipeline: str
    enabled: bool = True
    cron: Cron | None = None
    catches_up: bool = True
    after: tuple[str, ...] = ()
    freshness_budget: timedelta | None = None


def rules_of(graph: Graph) -> Rules | None:
    """None for a pipeline without a schedule."""
    pipeline = graph.pipeline
    schedule = pipeline.config.schedule
    if schedule is None:
        return None
    timezone = schedule.timezone or pipeline.project.config.schedule.timezone
    return Rules(
        pipeline=pipeline.name,
        enabled=schedule.enabled,
        cron=Cron(schedule.cron, timezone) if schedule.cron else None,
        catches_up=schedule.catchup == "latest",
        after=schedule.after,
        freshness_budget=_budget(graph) if schedule.freshness else None,
    )


def _budget(graph: Graph) -> timedelta:
    project = graph.pipeline.project
    of_models = _tightest(model.spec.freshness for model in graph.models.values())
    seconds = of_models or _tightest([project.config.freshness])
    if seconds is None:
        raise ProjectError(
            f"`pipeline.{graph.pipeline.name}.schedule.freshness` is on, but nothing says how old "
            "the data may get",
            hint="set `max_lag_seconds` under [freshness], in a model's settings or in this file",
            file=project.file,
        )
    return timedelta(seconds=min(seconds, _LONGEST_BUDGET_SECONDS))


def _tightest(settings: Iterable[Freshness | None]) -> int | None:
    return min((lag for each in settings if each for lag in each.limits.values()), default=None)
