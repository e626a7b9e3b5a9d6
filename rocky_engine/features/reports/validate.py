"""`rocky validate`: whether the config and every pipeline's models load."""

from pathlib import Path
from typing import Literal

from rocky_engine.adapters.adapter import adapter_types
from rocky_engine.documents import Document, Value
from rocky_engine.errors import RockyError
from rocky_engine.features.reports.contracts import check_contracts, unchecked_contracts
from rocky_engine.features.scheduling.config import rules_of, schedule_of
from rocky_engine.features.scratch.seed_script import has_seed_script
from rocky_engine.loaders.load import compile_pipeline
from rocky_engine.loaders.project import Project, load_project
from rocky_engine.loaders.replication.config import ReplicationConfig
from rocky_engine.model.diagnostics import Code, CompileError, Diagnostic, Severity
from rocky_engine.model.graph import Graph, reachable
from rocky_engine.sql.placeholders import find_variables
from rocky_engine.unused import UnmetGuard


class AdapterStatus(Value):
    name: str
    adapter_type: str
    ok: bool


class PipelineValidity(Value):
    name: str
    pipeline_type: str
    ok: bool
    # Clients require these. They apply to replication.
    strategy: str = ""
    catalog_template: str = ""
    schema_template: str = ""


class ModelsStatus(Value):
    found: bool
    count: int
    dag_valid: bool


class Message(Value):
    severity: Literal["warn", "error"]
    code: str
    message: str
    file: str | None


class ValidateReport(Document):
    command: str = "validate"
    valid: bool
    adapters: tuple[AdapterStatus, ...]
    pipelines: tuple[PipelineValidity, ...]
    models: ModelsStatus
    messages: tuple[Message, ...]
    notes: tuple[str, ...] | None = None  # what was left unchecked


def validate_report(config: Path) -> ValidateReport:
    diagnostics: list[Diagnostic] = []
    notes: list[str] = []
    adapters, pipelines, count = [], [], 0
    try:
        project = load_project(config)
    except RockyError as error:
        diagnostics.append(Diagnostic.of(Code.INVALID_FILE, error))
    else:
        # Compiling finds these too, but a pipeline may fail before it is compiled.
        guards = (unused for unused in project.unused_settings() if isinstance(unused, UnmetGuard))
        diagnostics += (Diagnostic.of(Code.UNMET_GUARD, guard) for guard in guards)
        for name, adapter in project.config.adapter.items():
            ok = adapter.type in (*adapter_types(), "manual")
            adapters.append(AdapterStatus(name=name, adapter_type=adapter.type, ok=ok))
        for name, pipeline in project.pipelines.items():
            models = _count_models(project, name, diagnostics, notes)
            count += models or 0
            status = PipelineValidity(name=name, pipeline_type=pipeline.type, ok=models is not None)
            if isinstance(pipeline, ReplicationConfig):
                templates = pipeline.target.model_dump(
                    include={"catalog_template", "schema_template"}
                )
                status = status.model_copy(update={"strategy": pipeline.strategy, **templates})
            pipelines.append(status)
    valid = not any(diagnostic.severity is Severity.ERROR for diagnostic in diagnostics)
    return ValidateReport(
        valid=valid,
        adapters=tuple(adapters),
        pipelines=tuple(pipelines),
        models=ModelsStatus(found=count > 0, count=count, dag_valid=valid),
        messages=tuple(map(_message, dict.fromkeys(diagnostics))),
        notes=tuple(notes) or None,
    )


def _count_models(
    project: Project, name: str, diagnostics: list[Diagnostic], notes: list[str]
) -> int | None:
    """Return the number of a pipeline's models, or None if it is invalid. Add its diagnostics."""
    try:
        schedule_of(project, name)
        pipeline = project.pipeline(name)
        pipeline.adapter.require_login()
        _ = pipeline.adapter.databases  # raises if a file is attached twice
        graph = compile_pipeline(pipeline, {}, require_values=False, write_cache=False)
        rules_of(pipeline, graph)
        breaches = _check_contracts(graph)
    except CompileError as error:
        diagnostics += error.diagnostics
    except RockyError as error:
        diagnostics.append(Diagnostic.of(Code.INVALID_FILE, error))
    else:
        diagnostics += [*graph.unmet_guards, *graph.warnings, *breaches]
        notes += filter(None, [unchecked_contracts(graph, graph.models)])
        return None if graph.unmet_guards else len(graph.models)
    return None


def _check_contracts(graph: Graph) -> list[Diagnostic]:
    if not any(model.spec.contract for model in graph.models.values()):
        return []
    # A variable that has no value here could stand for any column or type.
    unbound = [
        name
        for name, model in graph.models.items()
        if any(
            variable.default is None and variable.name not in graph.variables
            for variable in find_variables(model.spec.sql, model.spec.dialect)
        )
    ]
    unsettled = reachable(unbound, graph.children)
    # Strict contracts may need the script's types, and this command has no flag to ask for them.
    with_seed = graph.manifest.settings.contracts.strict and has_seed_script(graph.manifest.root)
    names = [name for name in graph.models if name not in unsettled]
    return check_contracts(graph, names, with_seed=with_seed)


def _message(diagnostic: Diagnostic) -> Message:
    return Message(
        severity="error" if diagnostic.severity is Severity.ERROR else "warn",
        code=diagnostic.code,
        message=str(diagnostic),
        file=diagnostic.span.file if diagnostic.span else None,
    )
