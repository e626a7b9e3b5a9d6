"""The files in `.rocky/plans`. Each is named by the hash of its contents, so an edit shows."""

import json
import re
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import ValidationError

from rocky_engine.documents import Value
from rocky_engine.errors import RunRefused
from rocky_engine.hashing import digest
from rocky_engine.loaders.project import Project
from rocky_engine.paths import replace_file

_PLAN_AGAIN = "make a new plan"


class StoredPlan(Value):
    """The contents of a plan's file. A subclass fixes `kind`."""

    format: Literal[1] = 1
    kind: str

    @property
    def id(self) -> str:
        return digest(self.model_dump(mode="json"))


P = TypeVar("P", bound=StoredPlan)


def write_plan(project: Project, plan: StoredPlan) -> str:
    """Write the plan's file, and return its id."""
    plan_id = plan.id
    path = _path(project, plan_id)
    try:
        # The same plan may be there already, and someone may be reading it.
        replace_file(path, plan.model_dump_json(indent=2).encode())
    except OSError as error:
        raise RunRefused(f"cannot write {path}: {error.strerror}") from None
    return plan_id


def read_plan(project: Project, plan_id: str, *accepted: type[P]) -> P:
    """The plan, if it is as it was written and of one of these kinds."""
    path = _path(project, plan_id)
    edited = RunRefused(f"the plan {path} was edited after it was made", hint=_PLAN_AGAIN)
    try:
        text = path.read_bytes()
        contents = json.loads(text)
    except OSError:
        raise RunRefused(f"there is no plan {plan_id} in {path.parent}", hint=_PLAN_AGAIN) from None
    except (ValueError, RecursionError):
        raise edited from None
    if digest(contents) != plan_id:
        raise edited
    by_kind = {plan_class.model_fields["kind"].default: plan_class for plan_class in accepted}
    try:
        kind = StoredPlan.model_validate(contents).kind
        if kind in by_kind:
            return by_kind[kind].model_validate_json(text, extra="forbid")
    except ValidationError:
        raise RunRefused(f"this version cannot read the plan {path}", hint=_PLAN_AGAIN) from None
    raise RunRefused(
        f"plan {plan_id} is of the kind '{kind}', not '{' or '.join(by_kind)}'",
        hint="`rocky apply` takes a plan of any kind",
    )


def _path(project: Project, plan_id: str) -> Path:
    if not re.fullmatch(r"[0-9a-f]{64}", plan_id):
        raise RunRefused(
            f"{plan_id!r} is not a plan id",
            hint="an id is the 64 hex digits that are printed when a plan is made",
        )
    return project.root / ".rocky" / "plans" / f"{plan_id}.json"
