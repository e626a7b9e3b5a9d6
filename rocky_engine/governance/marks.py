"""The comment on a masked view, which says whose it is and what it shows.

It commits with the view, so it survives a crash and a lost state store. Replacing a view by hand
removes its comment, and the view is then no longer ours.
"""

from collections.abc import Callable
from contextlib import suppress

from pydantic import ValidationError

from rocky_engine.adapters.facts import CatalogSnapshot
from rocky_engine.adapters.interface import Session
from rocky_engine.documents import Value
from rocky_engine.sql.names import TableName, literal

_PREFIX = "rocky masked view "
_ENV_MACRO = "rocky_mask_env_"


class MaskedViewStamp(Value):
    project: str  # its folder, relative to the database's
    pipeline: str
    place: str  # production, or the flag that redirected the run
    env: str
    schema_name: str  # of the table behind it, in the same catalog
    table: str
    untagged: tuple[str, ...]  # the folded columns that it shows because they have no tag
    query: str  # a hash

    def table_behind(self, view: TableName) -> TableName:
        return TableName(view.catalog, self.schema_name, self.table)


def read_marks(session: Session) -> dict[TableName, MaskedViewStamp]:
    marks = {}
    for catalog, schema, name, comment in session.execute(
        "SELECT database_name, schema_name, view_name, comment FROM duckdb_views() "
        f"WHERE starts_with(comment, {literal(_PREFIX)})"
    ):
        with suppress(ValidationError):
            mark = MaskedViewStamp.model_validate_json(comment.removeprefix(_PREFIX))
            marks[TableName(catalog, schema, name)] = mark
    return marks


def write_mark(session: Session, view: TableName, mark: MaskedViewStamp) -> None:
    session.execute(f"COMMENT ON VIEW {view.sql} IS {literal(_PREFIX + mark.model_dump_json())}")


def read_env(
    session: Session, catalog: CatalogSnapshot, key: str, is_writable: Callable[[TableName], bool]
) -> str | None:
    """The environment that was last put in force for the views with this key."""
    for macro in catalog.macros.get(_ENV_MACRO + key, ()):
        if is_writable(name := TableName(macro.catalog, macro.schema, macro.name)):
            return str(session.execute(f"SELECT {name.sql}()")[0][0])
    return None


def write_env(session: Session, catalog: str, key: str, env: str) -> None:
    """In a macro, which outlasts the views, their tables and the state store."""
    name = TableName(catalog, "main", _ENV_MACRO + key)
    session.execute(f"CREATE OR REPLACE MACRO {name.sql}() AS {literal(env)}")
