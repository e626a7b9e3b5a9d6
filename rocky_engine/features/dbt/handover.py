"""Refuses a run that would lose rows because a model has moved between dbt and Rocky."""

from contextlib import suppress

from rocky_engine.errors import RunRefused
from rocky_engine.model.model import Model
from rocky_engine.model.strategy import External, traits_of
from rocky_engine.run.plan.context import RunContext
from rocky_engine.run.plan.writes import adoption, ownership
from rocky_engine.run.plan.writes.stamps import Stamps
from rocky_engine.state.ledger import Ledger
from rocky_engine.state.store import StoreAbsent, read_store
from rocky_engine.wording import ADOPT, FULL_REFRESH


def check_handover(run: RunContext) -> None:
    """A stage would refuse a table that is not its model's too, but only after dbt had begun."""
    stamps, found = Stamps(run), []
    for table, name in run.plan.writes.items():
        model, exists = run.plan.graph.models[name].spec, table in run.catalog.relations
        if isinstance(model.strategy, External):
            _protect_rockys_rows(run, model, model.strategy)
        elif exists:
            found.append(ownership.foreign(run, model, table, stamps.of(table)))
        else:
            _refuse_stranded_rows(run, model)
    if any(found) and not run.plan.options.adopt:
        raise ownership.refusal(list(filter(None, found)))


def _protect_rockys_rows(run: RunContext, model: Model, strategy: External) -> None:
    """dbt replaces whatever is in a model's way."""
    relation = run.catalog.relations.get(model.target)
    stamp = relation.stamp if relation else None
    if stamp is None or adoption.is_dbts(stamp) or not ownership.holds_kept_rows(stamp):
        return
    is_history = traits_of(stamp.strategy).keeps_history
    needed = "snapshot" if is_history else "incremental"
    if strategy.materialization != needed and (is_history or not run.plan.options.full_refresh):
        other = "give this model another alias" if is_history else "pass " + FULL_REFRESH
        raise RunRefused(
            f"{model.target.short} holds the rows that the Rocky model {stamp.model} has kept, "
            f"which dbt's {strategy.materialization} build would erase",
            hint=f"to keep them, use dbt's materialization `{needed}`; or else " + other,
            file=model.file,
            model=model.name,
        )


def _refuse_stranded_rows(run: RunContext, model: Model) -> None:
    """A moved model whose settings name another table would start again from nothing."""
    options = run.plan.options
    for table, relation in () if options.full_refresh else run.catalog.relations.items():
        stamp = relation.stamp
        if not stamp or stamp.model != adoption.DBT + model.name or table in run.owners:
            continue
        with suppress(StoreAbsent), read_store(options.state_path) as store:
            built = Ledger(store).build(stamp.build_id)
            if built and built.run.target == options.target and adoption.may_keep_rows(stamp):
                raise RunRefused(
                    f"dbt has kept its rows in {table.short}, and its table is now "
                    f"{model.target.short}",
                    hint="set `schema` and `table` under [target] as dbt's `schema` and `alias` "
                    "were, and run with "
                    + ADOPT
                    + "; or pass "
                    + FULL_REFRESH
                    + " to start without them",
                    file=model.file,
                    model=model.name,
                )
