"""Who ran a pipeline over a period, from where, on which code, and how it went."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime

from sqlalchemy import select

from rocky_engine.documents import Value
from rocky_engine.state.address import StoreAddress
from rocky_engine.state.records import Audit, BudgetBreach, RunScope, RunStatus, Trigger
from rocky_engine.state.store import StoreAbsent, read_store
from rocky_engine.state.tables import runs

_UNKNOWN = "<unknown>"


class AuditLine(Value):
    key: tuple[str, ...]
    runs: int
    succeeded: int
    failed: int  # in whole or in part
    unfinished: int  # still running, or killed
    budget_breaches: int
    last_run_id: str | None


class AuditRollup(Value):
    """Runs of every scope. In each list, the line with the newest run is first."""

    total: AuditLine
    by_day: tuple[AuditLine, ...]  # in UTC
    by_caller: tuple[AuditLine, ...]  # identity, session source, trigger, host and scope
    by_commit: tuple[AuditLine, ...]  # git commit and branch


class _AuditedRun(Audit):
    """The columns of a run that this report needs. The request is large, and is left out."""

    run_id: str
    started_at: datetime
    status: RunStatus | None
    trigger: Trigger
    scope: RunScope
    budget_breaches: tuple[BudgetBreach, ...]


def audit_rollup(state_path: StoreAddress, pipeline: str, since: datetime) -> AuditRollup:
    query = (
        select(*(runs.c[name] for name in _AuditedRun.model_fields))
        .where(runs.c.pipeline == pipeline, runs.c.started_at >= since)
        .order_by(runs.c.started_at.desc(), runs.c.id.desc())
    )
    try:
        with read_store(state_path) as store:
            found = store.records(query, _AuditedRun)
    except StoreAbsent:
        found = []
    return AuditRollup(
        total=_line((), found),
        by_day=_lines(found, lambda run: [run.started_at.date().isoformat()]),
        by_caller=_lines(found, _caller),
        by_commit=_lines(found, lambda run: [run.git_commit, run.git_branch]),
    )


def _caller(run: _AuditedRun) -> Sequence[str | None]:
    return run.triggering_identity, run.session_source, run.trigger, run.hostname, run.scope


def _lines(
    found: Sequence[_AuditedRun], key_of: Callable[[_AuditedRun], Sequence[str | None]]
) -> tuple[AuditLine, ...]:
    groups: dict[tuple[str, ...], list[_AuditedRun]] = defaultdict(list)
    for run in found:
        groups[tuple(str(part or _UNKNOWN) for part in key_of(run))].append(run)
    return tuple(_line(key, own) for key, own in groups.items())


def _line(key: tuple[str, ...], own: Sequence[_AuditedRun]) -> AuditLine:
    statuses = Counter(run.status for run in own)
    return AuditLine(
        key=key,
        runs=len(own),
        succeeded=statuses[RunStatus.SUCCESS],
        failed=statuses[RunStatus.FAILURE] + statuses[RunStatus.PARTIAL_FAILURE],
        unfinished=statuses[None],
        budget_breaches=sum(len(run.budget_breaches) for run in own),
        last_run_id=own[0].run_id if own else None,
    )
