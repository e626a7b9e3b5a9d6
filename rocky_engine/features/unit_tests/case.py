"""Runs one `[[test]]`: the model's SQL over the given rows, in place of what it reads."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations, islice
from typing import Any

from rocky_engine.adapters.redaction import redacted
from rocky_engine.errors import FailureKind, ProjectError, RockyError, WarehouseError, did_you_mean
from rocky_engine.features.scratch.builder import ScratchBuilder, runnable_sql
from rocky_engine.features.scratch.database import Scratch, private_table
from rocky_engine.features.scratch.inference import Inference
from rocky_engine.features.scratch.seed_script import SEED_SCRIPT
from rocky_engine.features.unit_tests.comparison import compare
from rocky_engine.features.unit_tests.fixture import (
    AMBIGUOUS_CALL,
    Fixture,
    Use,
    add_omitted_column,
    type_omitted_column,
)
from rocky_engine.model.graph import CompiledModel, Graph, RelationRef
from rocky_engine.model.strategy import FullRefresh
from rocky_engine.model.tests import UnitTest
from rocky_engine.sql.names import TableName, fold
from rocky_engine.sql.query import TableRef
from rocky_engine.strategies.build import in_zone_of

_MAX_READINGS = 32


def run_case(
    builder: ScratchBuilder, inference: Inference, model: str, test: UnitTest
) -> str | None:
    """Return how the model's rows differ from the expected, or None. Raise if it cannot run."""
    fixtures: dict[RelationRef, Fixture] = {}
    for number, given in enumerate(test.given):
        relation = resolve(builder.graph, model, given.ref)
        if relation in fixtures:
            raise ProjectError(
                f"'{label(relation)}' is given twice", hint="put its rows in one [[test.given]]"
            )
        table = private_table(f"given_{number}")
        fixtures[relation] = Fixture.of(given, table, inference.shape(relation))
    graph = with_stand_ins(builder.graph, model, {key: f.table for key, f in fixtures.items()})
    _require_inputs(builder, graph, model, fixtures)
    by_name: dict[RelationRef, Fixture] = {
        fixture.table.table: fixture for fixture in fixtures.values()
    }
    uses = [(written, by_name[read]) for written, read in reads(graph, model) if read in by_name]
    # Given rows are made up. Seeds, files and the models built from them are real.
    is_real = len(uses) < len([*reads(graph, model)]) or any(
        part.query.files for part in graph.inlined(model)
    )
    sql = runnable_sql(graph, model)
    with in_zone_of(builder.scratch.session, graph.models[model].spec.strategy):
        try:
            types, rows = _run(builder.scratch, sql, list(fixtures.values()), uses)
        except WarehouseError as error:
            raise redacted(error, sql, graph.manifest.adapter if is_real else None) from None
        hidden = [column for column in types if is_real and builder.hides(model, column)]
        return compare(builder.scratch, test.expect, types, rows, hidden)


def _require_inputs(
    builder: ScratchBuilder, graph: Graph, model: str, fixtures: Mapping[RelationRef, Fixture]
) -> None:
    read = {relation for _, relation in reads(graph, model)}
    for relation, fixture in fixtures.items():
        if fixture.table.table not in read:
            raise ProjectError(
                f"'{label(relation)}' is read only by an ephemeral model that is given too",
                hint="give rows for one of the two",
            )
    for written, relation in reads(graph, model):
        name, why = ".".join(written.parts), f"nor created by {SEED_SCRIPT}"
        if isinstance(relation, str):
            outcome = builder.outcomes.get(relation)  # a stand-in has none
            if not outcome or graph.models[relation].spec.is_ephemeral or builder.has(relation):
                continue
            cause = outcome.error or f"it needs {', '.join(outcome.missing)}"
            why = f"nor built in memory ({cause})"
        elif builder.scratch.columns(written.parts) is not None:
            continue
        raise ProjectError(
            f"the model reads {name}, which is neither given {why}",
            hint=f'add a [[test.given]] with ref = "{name}"; `rows = []` makes it empty',
        )


def _run(
    scratch: Scratch, sql: str, fixtures: list[Fixture], uses: list[Use]
) -> tuple[dict[str, str | None], list[tuple[Any, ...]]]:
    """Return the types and rows that the SQL gives over the fixtures.

    A string that looks like a date is read as one. If the SQL fails on that, it is tried as text.
    """
    doubtful = [(f.ref, c) for f in fixtures for c in f.columns if f.temporal_type(c)]
    readings = (c for size in range(len(doubtful)) for c in combinations(doubtful, size))
    errors: list[RockyError] = []
    for as_text in [*islice(readings, _MAX_READINGS), tuple(doubtful)]:
        try:
            while True:
                for fixture in fixtures:
                    fixture.create(scratch, [c for ref, c in as_text if ref == fixture.ref])
                try:
                    rows = scratch.execute(sql)
                    return scratch.describe(sql), rows
                except WarehouseError as error:
                    added = add_omitted_column(error.message, uses)
                    if not added and not type_omitted_column(error.message, sql, fixtures):
                        raise
        except RockyError as error:
            errors.append(error)
    first = errors[0]
    if isinstance(first, WarehouseError) and first.kind is FailureKind.NOT_FOUND:
        first.hint = f"if it is a macro or type of the warehouse, create it in {SEED_SCRIPT} too"
    elif AMBIGUOUS_CALL.search(first.message):
        first.hint = f"give the column a value in one row, or create its table in {SEED_SCRIPT}"
    raise first


def reads(graph: Graph, model: str) -> Iterator[tuple[TableRef, RelationRef]]:
    """Yield each table name in the model's SQL and its ephemeral parents', and what it means."""
    for part in graph.inlined(model):
        yield from zip(part.query.tables, part.relations, strict=True)


def label(relation: RelationRef) -> str:
    return relation if isinstance(relation, str) else relation.short


def resolve(graph: Graph, model: str, ref: str) -> RelationRef:
    """Return what a given's `ref` means: a model of that name, or a table whose name ends so."""
    inputs = list(dict.fromkeys(relation for _, relation in reads(graph, model)))
    parts = tuple(map(fold, ref.split(".")))

    def is_table(relation: RelationRef) -> bool:
        table = graph.models[relation].spec.target if isinstance(relation, str) else relation
        return table.key[-len(parts) :] == parts

    found: list[RelationRef] = [
        relation for relation in inputs if isinstance(relation, str) and fold(relation) == fold(ref)
    ]
    found = found or [
        relation
        for written, relation in reads(graph, model)
        if tuple(map(fold, written.parts)) == parts
    ]
    found = list(dict.fromkeys(found or filter(is_table, inputs)))
    if len(found) == 1:
        return found[0]
    if found:
        choices = ", ".join(map(str, found))
        raise ProjectError(f"the given '{ref}' fits several tables", hint=f"write one of {choices}")
    names = list(map(label, inputs))
    otherwise = f"it reads {', '.join(names)}" if names else "it reads no table; remove the given"
    raise ProjectError(
        f"the test gives rows for '{ref}', which model {model} does not read",
        hint=did_you_mean(ref, names, otherwise),
    )


def with_stand_ins(graph: Graph, model: str, tables: Mapping[RelationRef, TableName]) -> Graph:
    """Return the graph in which each of `tables` is a stored model, read in place of its key."""
    spec, models = graph.models[model].spec, dict[str, CompiledModel]()
    for table in tables.values():
        stored = replace(spec, name=table.table, target=table, strategy=FullRefresh())
        models[table.table] = replace(graph.models[model], spec=stored, relations=(), parents=())
    models |= graph.models
    for part in graph.inlined(model):
        relations = (tables[read].table if read in tables else read for read in part.relations)
        models[part.name] = replace(part, relations=tuple(relations))
    return replace(graph, models=models)
