"""Finds models that would write over another's Delta folder, or over a replicated table."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from rocky_engine.errors import ProjectError
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.loaders.project import Project
from rocky_engine.model.compile.neighbours import neighbours
from rocky_engine.model.model import Model

Overlap = tuple[ProjectError, Model]


def overlaps(pipeline: Pipeline, models: Collection[Model]) -> Iterator[Overlap]:
    yield from _of_folders(pipeline, models)
    yield from _of_copies(pipeline, models)


def _of_copies(pipeline: Pipeline, models: Iterable[Model]) -> Iterator[Overlap]:
    """A copy that a model had replaced would take its bound from the model's rows."""
    by_target = {model.target: model for model in models}
    for name, copy in neighbours(pipeline, pipeline.project.replications, same_database=True):
        if model := by_target.get(copy.target):
            message = f"the pipeline {name} also writes {copy.target}"
            yield ProjectError(message, hint="give one of them another target"), model


def _of_folders(pipeline: Pipeline, models: Iterable[Model]) -> Iterator[Overlap]:
    """A write replaces everything in its table, and a vacuum deletes what else lies below it."""
    project = pipeline.project
    own = list(_folders(project, models))
    if not own:
        return
    others = (m for _, m in neighbours(pipeline, project.transformations, same_database=False))
    taken = [
        (project.root / ".rocky", "the project's .rocky folder"),
        *((folder, _whose(model)) for folder, model in _folders(project, others)),
    ]
    for folder, model in own:
        for other, what in taken:
            if _nested(folder, other):
                message = f"its `storage_prefix` is the same as, inside or around {what}"
                hint = f"give it a folder of its own, such as 'lake/{model.name}'"
                yield ProjectError(message, hint=hint), model
                break
        else:
            taken.append((folder, _whose(model)))


def _whose(model: Model) -> str:
    return f"that of model {model.name} ({model.file})"


def _folders(project: Project, models: Iterable[Model]) -> Iterator[tuple[Path, Model]]:
    for model in models:
        if delta := model.strategy.delta_table:
            yield project.path(delta.storage_prefix), model


def _nested(one: Path, other: Path) -> bool:
    """Without case, so that the project means the same on every file system."""
    return all(a.casefold() == b.casefold() for a, b in zip(one.parts, other.parts, strict=False))
