"""What is known of a table that dbt has built, when a Rocky model takes it over."""

from dataclasses import replace

from rocky_engine.adapters.facts import Stamp
from rocky_engine.model.model import Model
from rocky_engine.run.plan.context import RunContext
from rocky_engine.sql.names import TableName, fold

DBT = "dbt:"  # before the model's name, in a stamp

_REMADE = ("table", "view", "seed")  # dbt's materializations that keep no rows
_OF_SNAPSHOTS = {"dbt_scd_id", "dbt_valid_from"}


def is_dbts(stamp: Stamp) -> bool:
    return stamp.model.startswith(DBT)


def may_keep_rows(stamp: Stamp) -> bool:
    return stamp.strategy not in _REMADE


def in_our_terms(run: RunContext, model: Model, table: TableName, stamp: Stamp | None) -> Stamp:
    """Return a stamp with the strategy of ours that the table's rows are as if made by.

    Plain dbt leaves no stamp, and then the table may have kept its rows.
    """
    unknown = Stamp("", DBT, "")
    if stamp and not may_keep_rows(stamp):
        return replace(unknown, strategy="full_refresh", upstream=DBT)
    with run.warehouse.session() as session:
        columns = {fold(column.name) for column in session.columns(table)}
    if stamp.strategy == "snapshot" if stamp else columns >= _OF_SNAPSHOTS:
        return replace(unknown, strategy="snapshot")
    # With no strategy, the model carries on from the rows. With one, a rebuild must lose none.
    return unknown if model.strategy.keeps_rows else replace(unknown, strategy="incremental")
