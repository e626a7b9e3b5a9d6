"""Checks models against their contracts, by the columns that can be inferred with no warehouse."""

import re
from collections.abc import Iterable, Iterator

from rocky_engine.adapters.capabilities import Capability
from rocky_engine.errors import ProjectError, did_you_mean
from rocky_engine.features.scratch.builder import ScratchBuilder
from rocky_engine.features.scratch.database import Scratch, in_scratch
from rocky_engine.features.scratch.inference import Inference
from rocky_engine.features.scratch.seed_script import SEED_SCRIPT
from rocky_engine.model.contract import Contract, ContractColumn
from rocky_engine.model.diagnostics import Code, Diagnostic
from rocky_engine.model.graph import Graph
from rocky_engine.sql.names import fold, quote
from rocky_engine.sql.nullability import InferredColumns, ShapeColumn

Breach = tuple[Code, str, str]  # with its message and its hint

_STRICT = "and `[contracts] strict` is on"
_USE_SEED = f"create the model's sources in {SEED_SCRIPT} and compile --with-seed"


def unchecked_contracts(graph: Graph, names: Iterable[str]) -> str | None:
    """Return a note if contracts go unchecked, as DuckDB cannot infer another engine's types."""
    adapter, count = graph.manifest.adapter, sum(bool(graph.models[n].spec.contract) for n in names)
    if not count or adapter.can(Capability.LOCAL_ENGINE):
        return None
    return f"contracts not checked: {count:,}. On {adapter.type}, a run checks each after its build"


def check_contracts(graph: Graph, names: Iterable[str], *, with_seed: bool) -> list[Diagnostic]:
    bound = [name for name in names if graph.models[name].spec.contract]
    if not graph.manifest.adapter.can(Capability.LOCAL_ENGINE) or not (bound or with_seed):
        return []

    def check(scratch: Scratch) -> list[Diagnostic]:
        builder = ScratchBuilder(scratch, graph, with_rows=with_seed)
        return contract_diagnostics(builder, Inference(builder), bound)

    return in_scratch(graph, check, with_seed=with_seed)


def contract_diagnostics(
    builder: ScratchBuilder, inference: Inference, names: Iterable[str]
) -> list[Diagnostic]:
    strict = builder.graph.manifest.settings.contracts.strict
    diagnostics = []
    for name in names:
        spec = builder.graph.models[name].spec
        if spec.contract is None:
            continue
        shape = inference.shape(name)
        breaches = list(_absences(spec.contract, shape, strict))
        for promised in spec.contract.columns:
            column = shape.find(promised.name)
            if column or not shape.complete:
                column = column or ShapeColumn(promised.name)
                breaches += _wrong_type(promised, column, strict)
                if promised.nullable is False:
                    breaches += _nulls(builder, name, column)
        for code, message, hint in breaches:
            problem = ProjectError(message, hint=hint, file=spec.file, model=name)
            diagnostics.append(Diagnostic.of(code, problem))
    return diagnostics


def _absences(contract: Contract, shape: InferredColumns, strict: bool) -> Iterator[Breach]:
    rules = contract.rules
    ruled = set(map(fold, rules.required + rules.protected))
    others = tuple(column.name for column in contract.columns if fold(column.name) not in ruled)
    for code, verb, names in (
        (Code.CONTRACT_REQUIRED, "requires", rules.required),
        (Code.CONTRACT_PROTECTED, "protects", rules.protected),
        (Code.CONTRACT_ABSENT, "lists", others),
    ):
        for name in names:
            if shape.find(name):
                continue
            promise = f"the contract {verb} the column '{name}'"
            if shape.complete:
                known = [column.name for column in shape.columns]
                hint = did_you_mean(name, known, "select it, or change the contract")
                yield code, f"{promise}, which the model does not have", hint
            elif strict:
                message = f"{promise}, which the SQL does not show, {_STRICT}"
                yield code, message, f"select it by name, or {_USE_SEED}"


def _wrong_type(promised: ContractColumn, column: ShapeColumn, strict: bool) -> Iterator[Breach]:
    if promised.type is None:
        return
    if column.type is None:
        if strict:
            message = f"the type of column '{column.name}' cannot be inferred, {_STRICT}"
            yield Code.CONTRACT_TYPE, message, f"CAST the column, or {_USE_SEED}"
    elif not re.fullmatch(promised.type_pattern, column.type):
        message = f"column '{column.name}' is {column.type}, and the contract says {promised.type}"
        yield Code.CONTRACT_TYPE, message, "CAST the column, or change the contract"


def _nulls(builder: ScratchBuilder, model: str, column: ShapeColumn) -> Iterator[Breach]:
    cause = column.null_cause
    if cause is None and builder.outcomes[model].built:
        query = f"FROM {builder.table(model).sql} WHERE {quote(column.name)} IS NULL"
        if builder.scratch.execute(f"SELECT 1 {query} LIMIT 1"):
            cause = "it holds NULL when the model is built in memory"
    if cause:
        yield (
            Code.CONTRACT_NULLABLE,
            f"the contract says that column '{column.name}' is never NULL, but {cause}",
            "give it a value with coalesce, filter those rows out, or set `nullable = true`",
        )
