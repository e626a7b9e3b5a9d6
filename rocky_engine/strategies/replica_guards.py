"""What would make a copy wrong in silence, refused before it is written."""

from rocky_engine.adapters.facts import Stamp
from rocky_engine.adapters.interface import Session
from rocky_engine.errors import BuildError
from rocky_engine.model.model import Model
from rocky_engine.sql.names import TableName, fold

_WHERE = "on the pipeline or in a [[table_overrides]]"


def require_columns(session: Session, model: Model, table: TableName) -> None:
    """A column that the source has lost is filled with NULL, which no bound or key can match."""
    source, strategy = table.short, model.strategy
    present = {fold(column.name) for column in session.columns(table)}
    for added in model.added_columns:
        if fold(added) in present:
            raise BuildError(
                f"the metadata column {added} has the name of another column of {source}",
                hint="give it a name of its own",
            )
        present.add(fold(added))
    needed = dict.fromkeys(strategy.key, "merge_keys")
    if strategy.dated_by:
        needed[strategy.dated_by] = "timestamp_column"
    for name, key in needed.items():
        if fold(name) not in present:
            raise BuildError(
                f"{source} has no column {name}", hint=f"set `{key}` or `strategy`, {_WHERE}"
            )


def require_same_source(model: str, earlier: Stamp | None) -> None:
    """Another source's newest row says nothing of which of this one's are there already."""
    if earlier and fold(earlier.model) != fold(model):
        raise BuildError(
            f"its table holds the rows of {earlier.model}",
            hint="run with --full-refresh to replace them, or give it another target",
        )
