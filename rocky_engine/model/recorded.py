"""Tells whether a recorded build was of a model as it is written now.

Equal definition keys show that. Keys that differ may only come from different versions of the
engine, so then the SQL that the build ran is analyzed again.
"""

import re
from collections.abc import Collection

from rocky_engine.errors import SqlError
from rocky_engine.model.graph import Graph
from rocky_engine.model.render import Renderer
from rocky_engine.model.strategy import strategy_from
from rocky_engine.sql.dialects import Dialect
from rocky_engine.sql.names import fold
from rocky_engine.sql.placeholders import find_variables
from rocky_engine.state.ledger import Ledger
from rocky_engine.state.records import Execution


def is_as_recorded(
    graph: Graph, ledger: Ledger, execution: Execution, *, any_values: bool = False
) -> bool:
    """With `any_values`, the build may have had other values for the model's variables."""
    name = execution.model_name
    model = graph.models[name]
    if execution.definition_key == model.definition_key:
        return True
    recipe = ledger.recipe(execution.recipe_hash)
    # A seed's SQL does not show what is in its file.
    if recipe is None or model.spec.seed:
        return False
    if strategy_from(recipe.strategy).model_dump() != model.spec.strategy.model_dump():
        return False
    sql = Renderer(graph, lambda parent: graph.models[parent].spec.target).sql(
        name, model.spec.target
    )
    dialect = model.spec.dialect
    try:
        then, now = dialect.analyze(recipe.sql), dialect.analyze(sql)
    except SqlError:
        return False
    # The shape leaves out schemas. Catalogs differ between production and a developer's copy.
    before, after = ([fold(".".join(t.parts[-2:])) for t in q.tables] for q in (then, now))
    if (then.shape, before) == (now.shape, after):
        return True
    values = local_values(graph, name) if any_values else [str(graph.manifest.root)]
    return differs_only_in(recipe.sql, sql, values, dialect)


def local_values(graph: Graph, name: str) -> list[str]:
    """The texts in a model's rendered SQL that are no logic: variables, and the project's root."""
    values = [str(graph.manifest.root)]
    for spec in (part.spec for part in graph.inlined(name) if part.spec.is_template):
        for variable in find_variables(spec.sql, spec.dialect):
            value = graph.variables.get(variable.name, variable.default)
            values.append(variable.stand_in if value is None else value)
    return values


def differs_only_in(then: str, now: str, values: Collection[str], dialect: Dialect) -> bool:
    """Whether two queries have the same tokens, but where `now` has one of these values.

    >>> from rocky_engine.sql.dialects import DUCKDB
    >>> now = "SELECT 'a-1', 10"
    >>> [differs_only_in(f"SELECT 'a-2', {n}", now, ["1"], DUCKDB) for n in (10, 20)]
    [True, False]
    """
    choices = "|".join(map(re.escape, sorted(filter(None, values), key=len, reverse=True)))
    value = re.compile(rf"(?<![^\W_])(?:{choices})(?![^\W_])")
    old, new = (
        [t.text for t in dialect.tokenize(sql) if t.kind != "comment"] for sql in (then, now)
    )
    return len(old) == len(new) and all(
        was == text or re.fullmatch(".*".join(map(re.escape, value.split(text))), was, re.DOTALL)
        for was, text in zip(old, new, strict=True)
    )
