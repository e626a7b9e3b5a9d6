"""Finds the constructs whose result can differ between two runs over the same rows."""

from rocky_engine.sql import functions
from rocky_engine.sql.names import fold
from rocky_engine.sql.parser import Node

# What the construct is, and what would make it pure.
Impurity = tuple[str, str]

ASSERT_PURE = "set `[skip] deterministic = true` if the result cannot vary"
_PASS_IT_IN = f"pass the value in with @var, or {ASSERT_PURE}"


def of_function(node: Node) -> Impurity | None:
    name = fold(node["function_name"])
    if name not in functions.LISTED:
        return f"{name}() is not on the list of pure functions", _PASS_IT_IN
    if name == "age" and len(node["arguments"]) < 2:
        return "age() with one argument reads the clock", "give age() both timestamps"
    if node["class"] == "WINDOW":
        return _of_window(name, node)
    if name in functions.ORDERED_AGGREGATES and not node["order_bys"]["orders"]:
        return (
            f"{name}() without ORDER BY depends on row order",
            f"write {name}(... ORDER BY key) with a key that has no ties",
        )
    return None


def _of_window(name: str, node: Node) -> Impurity | None:
    if node["orders"]:
        return None
    advice = "give the window an ORDER BY that has no ties"
    if any(node[edge].endswith("_ROWS") for edge in ("start", "end")):
        return f"{name}() over a ROWS frame without ORDER BY depends on row order", advice
    if name not in functions.AGGREGATES and not node["arg_orders"]:
        return f"{name}() over a window without ORDER BY depends on row order", advice
    return None


def of_column(parts: list[str]) -> Impurity | None:
    if len(parts) == 1 and parts[0] in functions.SESSION_WORDS:
        return (
            f"{parts[0]} reads the clock or the session",
            f"if it is a column, qualify it with its table; otherwise {_PASS_IT_IN}",
        )
    if parts[-1] == "rowid":
        return "rowid depends on how rows are stored", "use a key column instead"
    return None


def of_modifiers(modifiers: list[Node]) -> Impurity | None:
    if any(modifier["type"] == "ORDER_MODIFIER" for modifier in modifiers):
        return None
    advice = "add an ORDER BY that has no ties to the same SELECT"
    for modifier in modifiers:
        if "LIMIT" in modifier["type"]:
            return "LIMIT without ORDER BY keeps arbitrary rows", advice
        if modifier.get("distinct_on_targets"):
            return "DISTINCT ON without ORDER BY keeps arbitrary rows", advice
    return None


def of_relation(node: Node) -> Impurity | None:
    """Judge a query node or a FROM item, without what is nested in it."""
    if node.get("sample"):
        return "sampling keeps arbitrary rows", "filter on a hash of a key instead"
    if node.get("key_targets"):
        return "USING KEY keeps an arbitrary row for each key", ASSERT_PURE
    join = node.get("ref_type", "REGULAR")
    if join not in ("REGULAR", "NATURAL", "CROSS", "ASOF"):
        return f"a {join} join depends on row order", "join on a key instead"
    return None
