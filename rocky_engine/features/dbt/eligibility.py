"""Which of dbt's nodes can be proved to change nothing, and what their logic is."""

from collections.abc import Iterator, Mapping, Sequence

from pydantic import JsonValue

from rocky_engine.hashing import digest
from rocky_engine.loaders.dbt.internals import Build
from rocky_engine.loaders.dbt.nodes import DbtNode
from rocky_engine.model.graph import KEY_SCHEME
from rocky_engine.sql.names import fold
from rocky_engine.sql.query import Query

OPT_IN = "if it is safe to leave out, set `meta: {rocky: {skip: {eligible: true}}}`"
VOUCH = "if the result cannot vary, set `meta: {rocky: {skip: {deterministic: true}}}`"
# No opt-in lifts this: a build of the table that a foreign key names takes that key away.
TIED = "it has a foreign key, or a view of its latest version"

_KNOWN = ("table", "view", "incremental", "snapshot", "seed")
_KEYED_STRATEGIES = (None, "default", "merge", "delete+insert")
# The settings that dbt puts into its statements as SQL.
_EXPRESSIONS = (
    "unique_key",
    "incremental_predicates",
    "predicates",
    "event_time",
    "updated_at",
    "check_cols",
    "dbt_valid_to_current",
    "fail_calc",
    "merge_",
)


def may_write_anything(node: DbtNode) -> str | None:
    """Return why a build of this node may change more than its own table."""
    if node.is_python:
        return "it is a Python model"
    if node.materialization not in _KNOWN:
        return f"it has the materialization {node.materialization}"
    if node.has_hooks:
        return "it has a hook or an SQL header"
    if node.touches_other_tables:
        return TIED
    return None


def appends(node: DbtNode) -> bool:
    """Return whether it adds its query's rows, whatever the table holds."""
    strategy = node.config.get("incremental_strategy")
    if node.materialization != "incremental" or strategy == "microbatch":
        return False
    has_key = bool(node.config.get("unique_key"))
    return strategy == "append" or (strategy in _KEYED_STRATEGIES and not has_key)


def reads_own_table(node: DbtNode) -> bool:
    """Return whether what a build leaves depends on what the table held.

    Such a node's own table is one of its inputs. So it skips only once a build has left that as it
    was, which proves that another would too, whatever its keys, filters and strategy are. One that
    appends gets here only by opting in, and then the user vouches for it.
    """
    return node.materialization in ("incremental", "snapshot") and not appends(node)


def expressions(config: Mapping[str, JsonValue]) -> Iterator[str]:
    """Yield a query for each piece of SQL in a node's settings, to be judged as its own SQL is."""
    for key, value in config.items():
        if key.startswith(_EXPRESSIONS) and (key, value) != ("check_cols", "all"):
            yield from (f"SELECT {text}" for text in _texts(value))
        elif key in ("warn_if", "error_if"):
            yield f"SELECT 0 {value}"


def _texts(value: JsonValue) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def shapes(code: Sequence[Query | str]) -> list[object]:
    """Return what counts of each query, which is not its comments or layout."""
    return [
        part
        if isinstance(part, str)
        else [part.shape, [[*map(fold, t.parts)] for t in part.tables]]
        for part in code
    ]


def logic_key(build: Build, node: DbtNode, code: Sequence[Query | str]) -> str:
    """Return a hash of the rendered code, the settings and the macros that build the table."""
    is_recreated = node.materialization == "incremental" and build.is_full_refresh
    return digest(
        KEY_SCHEME,
        shapes(code),
        node.config,
        node.persisted,
        node.table.parts,
        is_recreated and node.config.get("full_refresh") is None,
        build.is_empty,  # which a seed's file does not show
        build.project.versions,
        build.project.overrides,
        # Its hooks and its materialization are in no rendered code, and may use any of these.
        [node.definition, node.meta, build.variables] if node.skip.eligible else None,
    )
