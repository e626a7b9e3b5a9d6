"""Gives a model's placeholders their values and analyzes the result."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from rocky_engine.errors import SqlError
from rocky_engine.model.model import Model
from rocky_engine.model.strategy import Strategy
from rocky_engine.sql import placeholders
from rocky_engine.sql.dialects import DUCKDB, Dialect
from rocky_engine.sql.placeholders import Variable
from rocky_engine.sql.query import Query
from rocky_engine.sql.shape import token_shape
from rocky_engine.sql.tokens import line_at, splice
from rocky_engine.sql.variables import with_values
from rocky_engine.wording import option

Analyze = Callable[[str], Query]


@dataclass(frozen=True)
class Binding:
    bound: Query
    # Before variables have values. Just a hash where that text does not parse.
    unbound: Query | str
    missing: SqlError | None = None  # names a variable that stays open


def filter_predicate(model: Model) -> str | None:
    """The text that stands for `@incremental_filter` in the model's compiled SQL."""
    return strategy_predicate(model.strategy, model.dialect)


def strategy_predicate(strategy: Strategy, dialect: Dialect = DUCKDB) -> str | None:
    appending = strategy.appending
    if appending is None:
        return None
    column = appending.filter_column or appending.timestamp_column
    return placeholders.incremental_predicate(dialect.quote(*column.split(".")))


def bind(
    model: Model, values: Mapping[str, str], analyze: Analyze, *, require_values: bool
) -> Binding:
    """Return the model's query, analyzed with and without its variables' values.

    Without `require_values`, a variable that has none gets a stand-in, which is enough for a graph.
    """
    sql = _fill_markers(model) if model.is_template else model.sql
    variables = placeholders.find_variables(sql, model.dialect) if model.is_template else []
    if not variables:
        query = analyze(sql)
        return Binding(query, query)

    def filled(if_open: Callable[[Variable], str]) -> str:
        def otherwise(variable: Variable) -> str:
            return if_open(variable) if variable.default is None else variable.default

        return with_values(sql, variables, values, otherwise, model.dialect)

    open_variables = [v for v in variables if v.name not in values and v.default is None]
    missing = None
    if not open_variables:
        bound = analyze(filled(lambda _: ""))
    else:
        attempts = [filled(lambda variable: variable.stand_in), filled(lambda _: "0")]
        guessed = None if require_values else _first_that_parses(analyze, *attempts)
        name, line = open_variables[0].name, open_variables[0].line
        missing = SqlError(
            f"the variable '{name}' has no value",
            hint="pass "
            + option(f"--var {name}=VALUE", f"vars: {{{name}: VALUE}}")
            + ", set it under [vars] in rocky.toml, or write a "
            f"default: @var({name}, VALUE)",
            line=line,
        )
        if guessed is None:
            raise missing
        bound = guessed
    template = placeholders.fill_variables(sql, variables, lambda variable: variable.stand_in)
    unbound = _first_that_parses(analyze, template)
    return Binding(bound, unbound or token_shape(model.dialect.tokenize(template)), missing)


def _fill_markers(model: Model) -> str:
    if "@" not in model.sql:
        return model.sql
    markers = placeholders.find_incremental_filters(model.sql, model.dialect)
    predicate = filter_predicate(model)
    if markers and predicate is None:
        raise SqlError(
            f"@incremental_filter has no meaning in a {model.strategy.type} model",
            hint='remove it, or set `type = "incremental"` under [strategy]',
            line=line_at(model.sql, markers[0].start),
        )
    bounds = placeholders.find_interval_bounds(model.sql, model.dialect)
    if bounds and not model.strategy.partitioning:
        raise SqlError(
            f"@start_date and @end_date have no meaning in a {model.strategy.type} model",
            hint='remove them, or set `type = "time_interval"` under [strategy]',
            line=line_at(model.sql, bounds[0][0].start),
        )
    return splice(model.sql, [*bounds, *((marker, predicate or "") for marker in markers)])


def _first_that_parses(analyze: Analyze, *texts: str) -> Query | None:
    for text in texts:
        try:
            return analyze(text)
        except SqlError:
            continue
    return None
