"""The branches that a store knows."""

import re
from datetime import datetime

from sqlalchemy import select

from rocky_engine.documents import Value
from rocky_engine.errors import RunRefused, did_you_mean
from rocky_engine.sql.names import fold
from rocky_engine.state.store import Store
from rocky_engine.state.tables import branches


class Branch(Value):
    name: str
    description: str | None = None
    created_at: datetime
    created_by: str | None = None


def branch_schema(name: str) -> str:
    """The schema that a branch's tables go to."""
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise RunRefused(
            f"{name!r} is not a valid branch name", hint="use up to 64 of A-Z, a-z, 0-9, _ and -"
        )
    return f"branch__{name}"


def list_branches(store: Store) -> list[Branch]:
    with store.transaction() as connection:
        rows = connection.execute(select(branches).order_by(branches.c.name)).mappings()
        return [Branch.model_validate(dict(row)) for row in rows]


def find_branch(known: list[Branch], name: str) -> Branch:
    """Letter case is ignored, as it is in the name of the branch's schema."""
    for branch in known:
        if fold(branch.name) == fold(name):
            return branch
    create = f"create it with `rocky branch create {name}`"
    raise RunRefused(
        f"unknown branch '{name}'", hint=did_you_mean(name, [each.name for each in known], create)
    )
