"""The branches that a store knows."""

import re
from datetime import datetime

from sqlalchemy import func, select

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
    """Return the schema that a branch's tables go to."""
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise RunRefused(
            f"{name!r} is not a valid branch name", hint="use up to 64 of A-Z, a-z, 0-9, _ and -"
        )
    return f"branch__{name}"


def list_branches(store: Store) -> list[Branch]:
    return store.records(select(branches).order_by(branches.c.name), Branch)


def find_branch(known: list[Branch], name: str) -> Branch:
    """Return the branch with this name. Letter case is ignored, as it is in its schema's name."""
    for branch in known:
        if fold(branch.name) == fold(name):
            return branch
    create = f"create it with `rocky branch create {name}`"
    raise RunRefused(
        f"unknown branch '{name}'", hint=did_you_mean(name, [other.name for other in known], create)
    )


def add_branch(store: Store, branch: Branch) -> Branch:
    """Record the branch unless its name is taken, and return the branch that has the name."""
    same_name = func.lower(branches.c.name) == fold(branch.name)
    with store.transaction() as connection:
        if row := connection.execute(select(branches).where(same_name)).mappings().first():
            return Branch.model_validate(dict(row))
        connection.execute(branches.insert(), branch.model_dump())
    return branch


def remove_branch(store: Store, branch: Branch) -> None:
    """Forget the branch. Its runs stay in the ledger."""
    with store.transaction() as connection:
        connection.execute(branches.delete().where(branches.c.name == branch.name))
