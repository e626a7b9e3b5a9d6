"""The named checks, and the report that sums them up."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rocky_engine.adapters.adapter import adapter_types
from rocky_engine.documents import Document, Value
from rocky_engine.errors import RockyError, UsageError, did_you_mean
from rocky_engine.features.doctor.adapters import Visit, check_adapters, visit_servers
from rocky_engine.features.doctor.scheduler import check_scheduler
from rocky_engine.features.doctor.store import check_store
from rocky_engine.features.reports.validate import validate_report
from rocky_engine.features.scheduling.stores import SchedulerScope
from rocky_engine.features.workspace import Workspace
from rocky_engine.health import Health, HealthFinding
from rocky_engine.loaders.project import Project
from rocky_engine.stopwatch import Stopwatch
from rocky_engine.unused import UnmetGuard

_FINDINGS_SHOWN = 5


class HealthCheck(Value):
    name: str
    status: Health
    message: str
    duration_ms: int


class DoctorReport(Document):
    command: str = "doctor"
    overall: Health
    checks: tuple[HealthCheck, ...]
    suggestions: tuple[str, ...]

    def as_json(self) -> dict[str, Any]:
        """The one document that Rocky's format gives no version."""
        return self.model_dump(mode="json", exclude={"version"})


@dataclass
class _Subject:
    """What the checks share. They load the project themselves, because it may not load."""

    workspace: Workspace

    @property
    def project(self) -> Project:
        return self.workspace.project

    @cached_property
    def visits(self) -> list[Visit]:
        return list(visit_servers(self.project))


def _config(subject: _Subject) -> Iterator[HealthFinding]:
    project = subject.project
    yield HealthFinding(Health.HEALTHY, f"{project.file} loads")
    for setting in project.unused_settings():
        health = Health.CRITICAL if isinstance(setting, UnmetGuard) else Health.WARNING
        yield HealthFinding(
            health, setting.message, setting.hint or f"remove unused settings from {project.file}"
        )


def _state(subject: _Subject) -> Iterator[HealthFinding]:
    if subject.workspace.state_path:  # it can be checked even if the project does not load
        yield check_store(subject.workspace.store())
        return
    project = subject.project
    locations = map(subject.workspace.locate_store, project.transformations or project.pipelines)
    for location in dict.fromkeys(locations):
        if location.warning:
            yield HealthFinding(Health.WARNING, location.warning)
        yield check_store(location.path)


def _adapters(subject: _Subject) -> Iterator[HealthFinding]:
    yield from check_adapters(subject.project)
    yield from (visit.reach for visit in subject.visits)


def _pipelines(subject: _Subject) -> Iterator[HealthFinding]:
    # The config check reports these.
    settings = [setting.message for setting in subject.project.unused_settings()]
    report = validate_report(subject.workspace.config_path)
    for problem in report.messages:
        message, _, hint = problem.message.partition("\n  hint: ")
        if problem.severity == "error":
            yield HealthFinding(
                Health.CRITICAL, message, hint or "`rocky validate` lists every problem"
            )
        elif not any(sentence in message for sentence in settings):
            yield HealthFinding(Health.WARNING, message, hint or None)
    names = ", ".join(pipeline.name for pipeline in report.pipelines)
    yield HealthFinding(Health.HEALTHY, f"compiled {names} (models: {report.models.count:,})")


def _auth(subject: _Subject) -> Iterator[HealthFinding]:
    yield from (visit.login for visit in subject.visits)
    if not subject.visits:
        yield HealthFinding(Health.HEALTHY, "nothing to check: DuckDB takes no credentials")
    for name, adapter in subject.project.config.adapter.items():
        if adapter.type not in adapter_types():
            message = f"the credentials of adapter '{name}' were not tried: its type is not built"
            yield HealthFinding(Health.WARNING, message)


def _scheduler(subject: _Subject) -> Iterator[HealthFinding]:
    return check_scheduler(
        SchedulerScope(subject.project, lambda name: subject.workspace.locate_store(name).path)
    )


CHECKS: dict[str, Callable[[_Subject], Iterator[HealthFinding]]] = {
    "config": _config,
    "state": _state,
    "adapters": _adapters,
    "pipelines": _pipelines,
    "auth": _auth,
    "scheduler": _scheduler,
}


def doctor_report(workspace: Workspace, names: Sequence[str] = ()) -> DoctorReport:
    """Run the checks named, or all of them."""
    for name in names:
        if name not in CHECKS:
            hint = did_you_mean(name, CHECKS, f"the checks are {', '.join(CHECKS)}")
            raise UsageError(f"unknown check '{name}'", hint=hint)
    subject, checks, suggestions = _Subject(workspace), [], []
    for name in dict.fromkeys(names or CHECKS):
        watch = Stopwatch()
        findings = _findings(name, subject)
        suggestions += [finding.suggestion for finding in findings if finding.suggestion]
        checks.append(
            HealthCheck(
                name=name,
                status=_worst(finding.status for finding in findings),
                message=_summary(findings),
                duration_ms=watch.ms,
            )
        )
    return DoctorReport(
        overall=_worst(check.status for check in checks),
        checks=tuple(checks),
        suggestions=tuple(dict.fromkeys(suggestions)),
    )


def _findings(name: str, subject: _Subject) -> list[HealthFinding]:
    """The problems, worst first; if there are none, what was found to be well."""
    try:
        findings = list(dict.fromkeys(CHECKS[name](subject)))
    except UsageError:
        raise
    except RockyError as error:
        return [HealthFinding.of(error)]
    except OSError as error:
        message = f"cannot read {error.filename}: {error.strerror}"
        return [HealthFinding(Health.CRITICAL, message, "check the path and its permissions")]
    problems = [finding for finding in findings if finding.status is not Health.HEALTHY]
    return sorted(problems, key=lambda finding: finding.status is not Health.CRITICAL) or findings


def _summary(findings: list[HealthFinding]) -> str:
    shown = "; ".join(finding.message for finding in findings[:_FINDINGS_SHOWN])
    more = len(findings) - _FINDINGS_SHOWN
    return f"{shown}; and {more} more" if more > 0 else shown


def _worst(statuses: Iterable[Health]) -> Health:
    return max(statuses, key=list(Health).index)
