"""The branches that a store knows, and what its ledger says of them."""

import re
from datetime import datetime

from sqlalchemy import func, select

from rocky_engine.documents import Value
from rocky_engine.errors import RunRefused, did_you_mean
from rocky_engine.sql.names import fold
from rocky_engine.state.ledger import Ledger, LedgerEntry
from rocky_engine.state.records import ModelStatus, RunRecord
from rocky_engine.state.statements import IN_PRODUCTION, of_model
from rocky_engine.state.store import Store
from rocky_engine.state.tables import branches, executions, runs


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


def add_branch(store: Store, branch: Branch) -> Branch:
    """Record the branch unless its name is taken. Gives the branch that has the name."""
    same_name = func.lower(branches.c.name) == fold(branch.name)
    with store.transaction() as connection:
        if row := connection.execute(select(branches).where(same_name)).mappings().first():
            return Branch.model_validate(dict(row))
        connection.execute(branches.insert(), branch.model_dump())
    return branch


def remove_branch(store: Store, branch: Branch) -> None:
    """Its runs stay in the ledger."""
    with store.transaction() as connection:
        connection.execute(branches.delete().where(branches.c.name == branch.name))


class BranchLedger(Ledger):
    def last_run(self, branch: Branch, pipeline: str | None = None) -> RunRecord | None:
        where = [
            func.lower(runs.c.branch) == fold(branch.name),
            # Earlier runs were those of a deleted branch of the same name.
            runs.c.started_at >= branch.created_at,
            *([runs.c.pipeline == pipeline] if pipeline else []),
        ]
        return next(iter(self._runs(*where, limit=1)), None)

    def production_build(self, model: str, pipeline: str) -> LedgerEntry | None:
        """The last time that production ran the model's SQL with success. A skip did not."""
        built = (
            of_model(model),
            executions.c.status == ModelStatus.SUCCESS,
            IN_PRODUCTION,
        )
        # Pipelines may share a model's name, and a pipeline may have been renamed.
        return self._newest(*built, runs.c.pipeline == pipeline) or self._newest(*built)
