"""Finds the models for a report. A folder that cannot be read must not pass for an empty one."""

import os
from dataclasses import replace
from pathlib import Path

from rocky_engine.adapters.adapter import adapter_types
from rocky_engine.adapters.config import AdapterConfig
from rocky_engine.errors import ProjectError
from rocky_engine.loaders.load import load_models
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.loaders.project import Project
from rocky_engine.model.model import Model


def pipelines_to_report(project: Project, name: str | None, models: Path | None) -> list[Pipeline]:
    """Return the pipeline asked for, or else all. Their adapters need not be supported."""
    if models and not (project.root / models).is_dir():
        # Before the path is resolved, which would turn a dangling link into a mere absence.
        for given in (project.root / models, models.absolute()):
            _is_there(given)
    config = project.config
    kept = {key: project.pipelines[key] for key in project.transformations}
    project = replace(project, config=config.model_copy(update={"pipeline": kept}))
    used = {pipeline.target.adapter for pipeline in project.pipelines.values()}
    declared = dict.fromkeys(used, AdapterConfig(type="duckdb")) | config.adapter
    as_duckdb = {
        key: adapter
        if adapter.type in adapter_types()
        else adapter.model_copy(update={"type": "duckdb"})
        for key, adapter in declared.items()
    }
    project = replace(project, config=project.config.model_copy(update={"adapter": as_duckdb}))
    names: list[str | None] = [name] if name or models else list(project.pipelines)
    found = (project.pipeline(key, models) for key in names)
    return [
        replace(pipeline, declared_adapter=project.bind(declared[pipeline.config.target.adapter]))
        for pipeline in found
    ]


def read_models(pipeline: Pipeline) -> tuple[Model, ...]:
    """Return a pipeline's models. A models directory that does not exist yet has none."""
    if not _is_there(pipeline.models_dir):
        return ()
    files = load_models(pipeline)
    if files.errors:
        raise ProjectError("\n".join(map(str, files.errors)))
    return files.models


def _is_there(folder: Path) -> bool:
    """Return whether the folder exists. Raise if it does and cannot be read."""
    if _is_absent(folder):
        return False
    for _ in os.walk(folder, onerror=_refuse):
        pass  # the loader passes over a folder that it cannot list
    return True


def _is_absent(folder: Path) -> bool:
    """Return whether the name is missing from a readable directory. A dangling link is not."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    try:
        nearest.stat()
        folder.lstat()
    except FileNotFoundError:
        return nearest.is_dir()
    except OSError:
        pass  # listing it says what is wrong
    return False


def _refuse(error: OSError) -> None:
    raise ProjectError(
        f"cannot read the models in {error.filename}: {error.strerror}",
        hint="restore the directory or what it links to, or correct the path",
    )
