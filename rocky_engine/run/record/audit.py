"""The record that a run starts with: what it is, who started it and from where."""

import os
import socket
import subprocess
from datetime import UTC, datetime
from pathlib import Path

from rocky_engine.compiler.written import blocking_checks, settings_keys
from rocky_engine.run.plan.planner import Plan
from rocky_engine.state.journal import run_id_at
from rocky_engine.state.records import Request, RunRecord, Trigger
from rocky_engine.version import CONTRACT_VERSION


def start_record(plan: Plan, request: Request | None) -> RunRecord:
    manifest, caller, now = plan.graph.manifest, plan.options.caller, datetime.now(UTC)
    commit, branch = _git_head(manifest.root)
    detected = "dagster" if "DAGSTER_PIPES_CONTEXT" in os.environ else "cli"
    triggers = {trigger.lower(): trigger for trigger in Trigger}
    trigger = triggers.get(os.environ.get("ROCKY_RUN_TRIGGER", "").lower(), Trigger.MANUAL)
    if request:
        graph = plan.graph
        specs = (graph.models[name].spec for name in plan.selected)
        environments = {m.name: m.target_environment for m in specs if m.target_environment}
        checks = {name: keys for name in plan.selected if (keys := blocking_checks(graph, name))}
        request = request.model_copy(
            update={
                "target_environments": environments,
                "settings": settings_keys(graph, plan.selected),
                "blocking_checks": checks,
            }
        )
    return RunRecord(
        run_id=run_id_at(now),
        started_at=now,
        trigger=caller.trigger or trigger,
        pipeline=manifest.name,
        scope=plan.destination.scope,
        target=plan.options.target,
        branch=plan.options.branch,
        whole_pipeline=plan.selected == plan.graph.stored and manifest.is_whole,
        adapter_type=manifest.adapter.type,
        config_hash=manifest.config_hash,
        dagster_run_id=caller.dagster_run_id,
        submission_id=os.environ.get("ROCKY_SUBMISSION_ID"),
        triggering_identity=os.environ.get("USER") or os.environ.get("USERNAME"),
        session_source=caller.session_source or os.environ.get("ROCKY_SESSION_SOURCE") or detected,
        git_commit=commit,
        git_branch=branch,
        idempotency_key=plan.options.idempotency_key,
        request=request if manifest.is_whole else None,  # `rocky seed` is not resumed
        resumed_from=plan.options.resumed_from,
        target_catalog=next(
            (database.catalog for database in plan.destination.databases if database.writable),
            manifest.adapter.namespace.catalog,
        ),
        hostname=socket.gethostname(),
        rocky_version=CONTRACT_VERSION,
    )


def _git_head(root: Path) -> tuple[str | None, str | None]:
    command = ["git", "rev-parse", "HEAD", "--abbrev-ref", "HEAD"]
    try:
        answer = subprocess.run(command, cwd=root, capture_output=True, check=True, timeout=5)
    except (OSError, subprocess.SubprocessError):
        return None, None
    commit, branch = answer.stdout.decode(errors="replace").splitlines()
    return commit, None if branch == "HEAD" else branch
