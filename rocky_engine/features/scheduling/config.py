"""Reads a pipeline's schedule from `rocky.toml`, and fills in what it inherits.

Each schedule is checked alone, so that a bad one stops no other.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Literal

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt

from rocky_engine.errors import ProjectError, did_you_mean
from rocky_engine.features.scheduling.cron import Cron
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.loaders.project import Project
from rocky_engine.model.freshness import Freshness
from rocky_engine.model.model import Model
from rocky_engine.settings import Settings, Timezone, validate

if TYPE_CHECKING:
    from rocky_engine.model.graph import Graph

_CRON_FORM = 'write minute, hour, day of month, month and day of week, such as "0 3 * * *"'

_LONGEST_BUDGET_SECONDS = 1000 * 365 * 86_400  # more would overflow a date


def _cron(expression: str) -> str:
    fields = expression.split()
    if len(fields) != 5:
        raise ValueError(f"{expression!r} does not have five fields; {_CRON_FORM}")
    try:
        first = next(CronSim(expression, datetime(2000, 1, 1)), None)
    except (CronSimError, ValueError) as error:
        raise ValueError(f"{expression!r}: {str(error).lower()}; {_CRON_FORM}") from None
    if first is None:
        raise ValueError(f"{expression!r} matches no date")
    return " ".join(fields)


class ScheduleDefaults(Settings):
    timezone: Timezone = "UTC"
    poll_interval_seconds: PositiveInt = 15


class ScheduleRetry(Settings):
    max: NonNegativeInt = 0


class Schedule(Settings):
    cron: Annotated[str, AfterValidator(_cron)] | None = None
    timezone: Timezone | None = None
    catchup: Literal["latest", "skip"] = "latest"
    after: tuple[str, ...] = ()
    freshness: bool = False
    retry: ScheduleRetry = Field(default_factory=ScheduleRetry)
    timeout_minutes: NonNegativeInt = 0
    enabled: bool = True


class _Scheduled(Settings):
    schedule: Schedule


class _Excerpt(Settings):
    """A part of `rocky.toml` in its place, so that an error names the whole key."""

    schedule: ScheduleDefaults = Field(default_factory=ScheduleDefaults)
    pipeline: dict[str, _Scheduled] = Field(default_factory=dict)


def schedule_defaults(project: Project) -> ScheduleDefaults:
    written = project.config.schedule
    table = {} if written is None else {"schedule": written}
    return validate(_Excerpt, table, project.file).schedule


def schedule_of(project: Project, name: str) -> Schedule | None:
    """Return the pipeline's validated schedule, or None if it has none."""
    schedule_defaults(project)
    schedule = _parsed(project, name)
    pipelines, key = project.pipelines, f"pipeline.{name}.schedule"
    if schedule is None:
        return None

    def invalid(message: str, hint: str) -> ProjectError:
        return ProjectError(f"{message}; {hint}", file=project.file, key=key)

    if pipelines[name].type == "load":
        raise invalid("a load pipeline cannot have a schedule", f"remove `{key}`")
    for other in schedule.after:
        if other not in pipelines:
            hint = did_you_mean(other, pipelines, f"the pipelines are {', '.join(pipelines)}")
            raise invalid(f"`{key}.after` names the unknown pipeline {other!r}", hint)
        if pipelines[other].type == "load":
            raise invalid(f"`{key}.after` cannot wait for the load pipeline {other!r}", "remove it")
    if cycle := _cycle_through(project, name):
        message = f"schedules wait for each other: {' -> '.join(cycle)}"
        raise invalid(message, "remove one of these from an `after`")
    return schedule


def _parsed(project: Project, name: str) -> Schedule | None:
    written = project.pipelines[name].schedule if name in project.pipelines else None
    if written is None:
        return None
    table = {"pipeline": {name: {"schedule": written}}}
    return validate(_Excerpt, table, project.file).pipeline[name].schedule


def _cycle_through(project: Project, name: str) -> list[str] | None:
    """Return a cycle of `after` entries that leads back to this pipeline, or None."""
    paths, seen = [[name]], {name}
    for path in paths:
        with suppress(ProjectError):  # that is the other pipeline's error
            for other in (_parsed(project, path[-1]) or Schedule()).after:
                if other == name:
                    return [*path, name]
                if other not in seen:
                    seen.add(other)
                    paths.append([*path, other])
    return None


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


def rules_of(pipeline: Pipeline, graph: "Graph") -> ScheduleRules | None:
    """Return the pipeline's rules, or None if it has no schedule."""
    return _rules(pipeline, lambda: (model.spec for model in graph.models.values()))


def rules_for(project: Project, name: str) -> ScheduleRules:
    """Return the pipeline's rules without compiling it. With no schedule, only webhooks run it."""
    schedule_of(project, name)  # first, because it says best what is wrong with a load pipeline
    pipeline = project.pipeline(name)

    def models() -> Iterable[Model]:
        # Most ticks need no model, and the loaders are slow to import.
        from rocky_engine.loaders.load import load_models

        return load_models(pipeline).models

    return _rules(pipeline, models) or ScheduleRules(pipeline=name)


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
    """Return how old the data may get: the models' tightest limit, or else the project's."""
    project = pipeline.project
    of_models = _tightest(model.freshness for model in models)
    seconds = of_models or _tightest([project.config.freshness])
    if seconds is None:
        raise ProjectError(
            f"`pipeline.{pipeline.name}.schedule.freshness` is on, but nothing says how old "
            "the data may get",
            hint="set `max_lag_seconds` under [freshness], in a model's settings or in this file",
            file=project.file,
            key=f"pipeline.{pipeline.name}.schedule.freshness",
        )
    return timedelta(seconds=min(seconds, _LONGEST_BUDGET_SECONDS))


def _tightest(settings: Iterable[Freshness | None]) -> int | None:
    return min(
        (lag for freshness in settings if freshness for lag in freshness.limits.values()),
        default=None,
    )
