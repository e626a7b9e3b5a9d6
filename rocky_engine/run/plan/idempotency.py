"""Keeps a run from repeating one that had the same `--idempotency-key`."""

from datetime import UTC, datetime, timedelta

from rocky_engine.errors import RunRefused
from rocky_engine.run.options import flag_of
from rocky_engine.run.plan.planner import Plan
from rocky_engine.run.plan.request import capture, pinned, warehouse_of
from rocky_engine.state.leases import is_being_written
from rocky_engine.state.ledger import Ledger
from rocky_engine.state.records import RunRecord, RunStatus
from rocky_engine.state.store import StoreAbsent, read_store

_DESTINATION = ("target", "branch", "shadow", "shadow_schema", "shadow_suffix")
# Beside the selection, the options that decide what a run leaves in its tables.
_WORK = (
    *("variables", "full_refresh", "env", "tool_arguments"),
    *("partition", "from_partition", "to_partition", "latest", "missing", "lookback"),
    *("defer", "defer_to", "defer_run_id"),
)
_FLAGS = {"tool_arguments": "flag for dbt"}


def earlier_run(plan: Plan, *, holding_lock: bool) -> tuple[RunStatus, str] | None:
    """Return the status to end with and the id of the run that had the key, or None to run.

    If that run did other work, this one is refused, because skipping it would look like having done
    it.
    """
    key, now = plan.options.idempotency_key, datetime.now(UTC)
    if key is None or plan.options.dry_run:
        return None
    config = plan.graph.manifest.settings.state.idempotency
    try:
        with read_store(plan.options.state_path) as store:
            ledger = Ledger(store)
            runs = ledger.runs_with_key(key, now - timedelta(days=config.retention_days))
            newest = ledger.newest_attempt()
    except StoreAbsent:
        return None
    counted = {RunStatus.SUCCESS}
    if config.dedup_on == "any":
        counted |= {RunStatus.PARTIAL_FAILURE, RunStatus.FAILURE}
    for run in filter(lambda run: _wrote_the_same_place(run, plan), runs):
        if run.status in counted:
            _require_the_same_work(run, plan)
            return RunStatus.SKIPPED_IDEMPOTENT, run.run_id
        # A run that was killed has no status either. But it holds no lock, and frees its key.
        recent = now - run.started_at < timedelta(hours=config.in_flight_ttl_hours)
        if run.status is None and run == newest and recent and not holding_lock and _is_busy(plan):
            _require_the_same_work(run, plan)
            return RunStatus.SKIPPED_IN_FLIGHT, run.run_id
    return None


def _wrote_the_same_place(run: RunRecord, plan: Plan) -> bool:
    asked = run.request.options if run.request else {}
    warehouse = run.request.warehouse if run.request else None
    return (
        run.pipeline == plan.graph.manifest.name
        and warehouse in (None, warehouse_of(plan.graph.manifest.adapter))
        and all(asked.get(flag) == (getattr(plan.options, flag) or None) for flag in _DESTINATION)
    )


def _require_the_same_work(run: RunRecord, plan: Plan) -> None:
    if run.request is None:
        return
    then = run.request
    now = capture(plan.graph.manifest, pinned(plan.options, plan.selected, {}))
    differences = {
        "selection": set(then.options.get("models", ())) != set(plan.selected),
        "[vars]": then.vars_hash != now.vars_hash,
        **{
            _FLAGS.get(name) or flag_of(name): then.options.get(name) != now.options.get(name)
            for name in _WORK
        },
    }
    if different := [what for what, differs in differences.items() if differs]:
        raise RunRefused(
            f"run {run.run_id} used the idempotency key {plan.options.idempotency_key!r} for "
            f"other work, with another {' and '.join(different)}",
            hint="give this run a key of its own",
        )


def _is_busy(plan: Plan) -> bool:
    adapter = plan.graph.manifest.adapter
    return is_being_written(adapter, plan.databases, plan.writes, plan.options.state_path)
