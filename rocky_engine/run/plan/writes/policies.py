"""Refuses a run whose plan would rest on rows that a server's policies may hide, or expose them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rocky_engine.adapters.interface import Session
from rocky_engine.errors import BuildError, RunRefused
from rocky_engine.model.model import Model
from rocky_engine.run.plan.context import RunContext
from rocky_engine.run.plan.writes.ownership import holds_kept_rows
from rocky_engine.run.plan.writes.write import FormerTable
from rocky_engine.sql.names import TableName


def refuse_hidden_rows(run: RunContext, model: Model, table: TableName) -> None:
    """Refuse the run if a policy may hide the table's rows. Call it before reading them."""
    with _refusing(run, model) as session:
        session.require_visible(table)


def refuse_bare_copy(run: RunContext, model: Model, copy: TableName) -> None:
    """Refuse a development copy that would lack a policy of the model's table in production."""
    if relation := run.catalog.relations.get(model.target):
        with _refusing(run, model) as session:
            session.require_copyable(model.target, relation.kind, copy)


def refuse_exposed_stages(run: RunContext, model: Model, table: TableName) -> None:
    """Refuse a build whose stages would be open to readers whom the table's rules restrict."""
    with _refusing(run, model) as session:
        session.prepare_staging(table, run.writes[model.name].stamp.place)


def refuse_protected_move(
    run: RunContext, model: Model, former: Iterable[FormerTable], source: FormerTable | None
) -> None:
    """Refuse a move that would leave a policy behind. `source` has the rows to be copied."""
    for old in former:
        if old is source or (old.is_recorded and not holds_kept_rows(old.stamp)):
            with _refusing(run, model) as session:
                session.prepare_move(old.table, old.relation.kind, model.target)
    if source:
        refuse_hidden_rows(run, model, source.table)


@contextmanager
def _refusing(run: RunContext, model: Model) -> Iterator[Session]:
    try:
        with run.warehouse.session() as session:
            yield session
    except BuildError as error:
        raise RunRefused(
            error.message, hint=error.hint, file=model.file, model=model.name
        ) from None
