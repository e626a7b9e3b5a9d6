"""A pipeline's schedule, with what it inherits filled in."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING

from rocky_engine.errors import ProjectError
from rocky_engine.features.scheduling.config import schedule_defaults, schedule_of
from rocky_engine.features.scheduling.due.cron import Cron
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.loaders.project import Project
from rocky_engine.loaders.rocky.model_files import load_models
from rocky_engine.model.freshness import Freshness
from rocky_engine.model.model import Model

if TYPE_CHECKING:
    from rocky_engine.model.graph import Graph

_LONGEST_BUDGET_SECONDS = 1000 * 365 * 86_400  # more would overflow a date


@dataclass(frozen=True, kw_only=True)
class ScheduleRules:
    pipeline: str
    enabled: bool = True
    cron: Cron | None = None
    catches_up: bool = True
    after: tuple[str, ...] = ()
    freshness_budget: timedelta | None = None
    retries: int = 0
    timeout_minutes: int = 0


def rules_of(graph: "Graph") -> ScheduleRules | None:
    """None for a pipeline without a schedule."""
    return _rules(graph.pipeline, lambda: (model.spec for model in graph.models.values()))


def rules_for(project: Project, name: str) -> ScheduleRules:
    """Without compiling, which is the run's business. With no schedule, only a webhook is due."""
    schedule_of(project, name)  # first, because it says best what is wrong with a load pipeline
    pipeline = project.pipeline(name)
    return _rules(pipeline, lambda: load_models(pipeline).models) or ScheduleRules(pipeline=name)


def _rules(pipeline: Pipeline, models: Callable[[], Iterable[Model]]) -> ScheduleRules | None:
    schedule = schedule_of(pipeline.project, pipeline.name)
    if schedule is None:
        return None
    timezone = schedule.timezone or schedule_defaults(pipeline.project).timezone
    return ScheduleRules(
        pipeline=pipeline.name,
        enabled=schedule.enabled,
        cron=Cron(schedule.cron, timezone) if schedule.cron else None,
        catches_up=schedule.catchup == "latest",
        after=schedule.after,
        freshness_budget=_budget(pipeline, models()) if schedule.freshness else None,
        retries=schedule.retry.max,
        timeout_minutes=schedule.timeout_minutes,
    )


def _budget(pipeline: Pipeline, models: Iterable[Model]) -> timedelta:
    project = pipeline.project
    of_models = _tightest(model.freshness for model in models)
    seconds = of_models or _tightest([project.config.freshness])
    if seconds is None:
        raise ProjectError(
            f"`pipeline.{pipeline.name}.schedule.freshness` is on, but nothing says how old "
            "the data may get",
            hint="set `max_lag_seconds` under [freshness], in a model's settings or in this file",
            file=project.file,
        )
    return timedelta(seconds=min(seconds, _LONGEST_BUDGET_SECONDS))


def _tightest(settings: Iterable[Freshness | None]) -> int | None:
    return min((lag for each in settings if each for lag in each.limits.values()), default=None)
