"""`rocky plan` and `rocky apply`: a run that is written down first and carried out later."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from rocky_engine.documents import Document, Value
from rocky_engine.errors import RunRefused
from rocky_engine.hashing import digest
from rocky_engine.project.files import label
from rocky_engine.project.project import Pipeline, Project
from rocky_engine.run.options import RunOptions
from rocky_engine.run.plan import Plan, make_plan
from rocky_engine.run.request import capture, restore
from rocky_engine.run.statements import Statement, statements
from rocky_engine.state.records import Request

_PLAN_AGAIN = "make a new plan with `rocky plan`"


class SavedPlan(Value):
    """The contents of a plan's file. Its name is their hash."""

    format: Literal[1] = 1
    kind: Literal["run"] = "run"
    request: Request
    models: dict[str, str]  # a hash of each model's logic, checks, and where it reads and writes
    statements: tuple[Statement, ...]

    @property
    def id(self) -> str:
        return digest(self.model_dump(mode="json"))


class PlanReport(Document):
    command: str = "plan"
    filter: str = ""
    plan_id: str
    plan_kind: str
    created_at: datetime
    models: tuple[str, ...]
    execution_layers: list[list[str]]
    statements: tuple[Statement, ...]
    warnings: tuple[str, ...] | None


def save_plan(pipeline: Pipeline, options: RunOptions) -> PlanReport:
    plan = make_plan(pipeline, options)
    saved = SavedPlan(
        request=capture(pipeline, options), models=_model_hashes(plan), statements=statements(plan)
    )
    path = _path(pipeline.project, saved.id)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(saved.model_dump_json(indent=2), encoding="utf-8")
    except OSError as error:
        raise RunRefused(f"cannot write {path}: {error.strerror}") from None
    layers = ([name for name in layer if name in saved.models] for layer in plan.graph.layers)
    return PlanReport(
        plan_id=saved.id,
        plan_kind=saved.kind,
        created_at=datetime.now(UTC),
        models=plan.selected,
        execution_layers=[layer for layer in layers if layer],
        statements=saved.statements,
        warnings=tuple(plan.warnings) or None,
    )


def load_plan(project: Project, plan_id: str) -> SavedPlan:
    path = _path(project, plan_id)
    try:
        saved = SavedPlan.model_validate_json(path.read_bytes(), extra="forbid")
    except OSError:
        raise RunRefused(f"there is no plan {plan_id} in {path.parent}", hint=_PLAN_AGAIN) from None
    except ValidationError:
        saved = None
    if saved is None or saved.id != plan_id:
        raise RunRefused(f"the plan {path} was edited after it was made", hint=_PLAN_AGAIN)
    return saved


def prepare_apply(project: Project, saved: SavedPlan, **own: Any) -> tuple[Pipeline, RunOptions]:
    """The run that a plan stands for, unless the project has moved on."""
    pipeline, options = restore(project, saved.request, **own)
    now = _model_hashes(make_plan(pipeline, options))
    changed = sorted(
        n for n in now.keys() | saved.models.keys() if now.get(n) != saved.models.get(n)
    )
    if changed:
        raise RunRefused(
            f"these models have changed since the plan was made: {', '.join(changed)}",
            hint=_PLAN_AGAIN,
        )
    return pipeline, options


def _path(project: Project, plan_id: str) -> Path:
    if not re.fullmatch(r"[0-9a-f]{64}", plan_id):
        raise RunRefused(
            f"{plan_id!r} is not a plan id",
            hint="an id is the 64 hex digits that `rocky plan` prints",
        )
    return project.root / ".rocky" / "plans" / f"{plan_id}.json"


def _model_hashes(plan: Plan) -> dict[str, str]:
    graph, root = plan.graph, plan.graph.pipeline.project.root
    files = [(each.catalog, label(Path(each.identity), root)) for each in plan.databases]
    return {
        name: digest(
            graph.models[name].bound_key,
            [(check.key, check.severity) for check in graph.models[name].checks],
            [str(plan.locate(each)) for each in (name, *graph.stored_parents(name))],
            files,
        )
        for name in plan.selected
    }
