"""When a pipeline runs by itself."""

from collections.abc import Mapping
from datetime import datetime
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Literal, Protocol
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt

from rocky_engine.errors import did_you_mean
from rocky_engine.project.settings import Settings

_CRON_FORM = 'write minute, hour, day of month, month and day of week, such as "0 3 * * *"'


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


def _timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(
            f'{name!r} is not a time zone; use an IANA name, such as "Europe/Lisbon" or "UTC"'
        ) from None
    return name


Timezone = Annotated[str, AfterValidator(_timezone)]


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


class Schedulable(Protocol):
    @property
    def type(self) -> str: ...

    @property
    def schedule(self) -> Schedule | None: ...


def check_schedules(pipelines: Mapping[str, Schedulable]) -> None:
    """What no single schedule can tell: that those it waits for exist, and do not wait for it."""
    waits_for = {name: each.schedule.after for name, each in pipelines.items() if each.schedule}
    for name, upstreams in waits_for.items():
        key = f"pipeline.{name}.schedule"
        if pipelines[name].type == "load":
            raise ValueError(f"a load pipeline cannot have a schedule; remove `{key}`")
        for other in upstreams:
            if other not in pipelines:
                hint = did_you_mean(other, pipelines, f"the pipelines are {', '.join(pipelines)}")
                raise ValueError(f"`{key}.after` names the unknown pipeline {other!r}; {hint}")
            if pipelines[other].type == "load":
                raise ValueError(f"`{key}.after` cannot wait for the load pipeline {other!r}")
    try:
        TopologicalSorter(waits_for).prepare()
    except CycleError as error:
        cycle = " -> ".join(error.args[1][::-1])
        raise ValueError(
            f"schedules wait for each other: {cycle}; remove one of these from an `after`"
        ) from None
