"""Tells whether a recorded build was of a model as it is written now.

Equal definition keys show that. Keys that differ may only come from different versions of the
engine, so then the SQL that the build ran is analyzed again.
"""

import re

from rocky_engine.errors import SqlError
from rocky_engine.model.graph import Graph
from rocky_engine.model.render import Renderer
from rocky_engine.model.strategy import strategy_from
from rocky_engine.sql.names import TableName, fold
from rocky_engine.sql.placeholders import find_variables
from rocky_engine.sql.query import Query
from rocky_engine.sql.rewrite import redirect
from rocky_engine.state.ledger import Ledger
from rocky_engine.state.records import Execution


def is_as_recorded(
    graph: Graph, ledger: Ledger, execution: Execution, *, any_values: bool = False
) -> bool:
    """Return whether the execution was of the model as it is written now.

    With `any_values`, it may have had other values for variables, and another project root.
    """
    name = execution.model_name
    model = graph.models[name]
    if execution.definition_key == model.definition_key:
        return True
    recipe = ledger.recipe(execution.recipe_hash)
    # Neither a seed's SQL nor what another tool rendered shows what is in the file.
    if recipe is None or model.spec.seed or model.spec.is_external:
        return False
    if strategy_from(recipe.strategy).model_dump() != model.spec.strategy.model_dump():
        return False
    renderer = Renderer(graph, lambda parent: graph.models[parent].spec.target)
    sql = renderer.sql(name, model.spec.target)
    try:
        then, now = _anchored(graph, recipe.sql), model.spec.dialect.analyze(sql)
    except SqlError:
        return False
    is_same = then.shape == now.shape and all(
        _is_same_table(graph, old.parts, new.parts)
        for old, new in zip(then.tables, now.tables, strict=True)
    )
    return is_same or (any_values and _differs_only_in_values(graph, name, then.text, sql))


def is_same_logic(graph: Graph, name: str, recorded: str, sql: str) -> bool:
    """Whether SQL that a model once ran is today's `sql`, wherever its tables were."""
    then = _anchored(graph, recorded)
    is_same = then.shape == graph.models[name].spec.dialect.analyze(sql).shape
    return is_same or _differs_only_in_values(graph, name, then.text, sql)


def _is_same_table(graph: Graph, then: tuple[str, ...], now: tuple[str, ...]) -> bool:
    """A model's catalog differs between production and a developer's copy. A source's must not."""
    start = -2 if len(now) == 3 and TableName(*now) in graph.owners else 0
    return [*map(fold, then[start:])] == [*map(fold, now[start:])]


def _anchored(graph: Graph, sql: str) -> Query:
    """Return recorded SQL, analyzed. Paths that version 0.1 left relative are made absolute."""
    dialect = graph.manifest.adapter.dialect
    query = dialect.analyze(sql)
    return dialect.analyze(
        redirect(query, [None] * len(query.tables), graph.manifest.root, dialect)
    )


def _differs_only_in_values(graph: Graph, name: str, then: str, now: str) -> bool:
    """Whether the tokens are the same, but for the values of variables and the project's root."""
    values = [str(graph.manifest.root)]
    for spec in (part.spec for part in graph.inlined(name) if part.spec.is_template):
        for variable in find_variables(spec.sql, spec.dialect):
            given = graph.variables.get(variable.name, variable.default)
            values.append(variable.stand_in if given is None else given)
    choices = "|".join(map(re.escape, sorted(filter(None, values), key=len, reverse=True)))
    # Only whole values: a variable that is 1 is not the first digit of 10.
    value = re.compile(rf"(?<![^\W_])(?:{choices})(?![^\W_])")
    tokenize = graph.manifest.adapter.dialect.tokenize
    old, new = ([t.text for t in tokenize(sql) if t.kind != "comment"] for sql in (then, now))
    return len(old) == len(new) and all(
        was == text or re.fullmatch(".*".join(map(re.escape, value.split(text))), was, re.DOTALL)
        for was, text in zip(old, new, strict=True)
    )
