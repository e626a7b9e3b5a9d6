"""Checks that each content_addressed model has a folder to itself."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from rocky_engine.errors import ProjectError
from rocky_engine.project.model import Model
from rocky_engine.project.model_files import load_models
from rocky_engine.project.project import Pipeline, Project
from rocky_engine.project.strategy import ContentAddressed


def overlaps(pipeline: Pipeline, models: Iterable[Model]) -> Iterator[tuple[ProjectError, Model]]:
    """A write replaces everything in its table, and a vacuum deletes what else lies below it."""
    project = pipeline.project
    own = list(_folders(project, models))
    if not own:
        return
    taken = [
        (project.root / ".rocky", "the project's .rocky folder"),
        *((folder, _whose(model)) for folder, model in _folders(project, _neighbours(pipeline))),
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
        if isinstance(model.strategy, ContentAddressed):
            yield project.path(model.strategy.storage_prefix), model


def _neighbours(pipeline: Pipeline) -> Iterator[Model]:
    for name in pipeline.project.transformations:
        # A pipeline that does not load cannot run, and says so itself.
        with suppress(ProjectError):
            if name != pipeline.name:
                yield from load_models(pipeline.project.pipeline(name)).models


def _nested(one: Path, other: Path) -> bool:
    """Without case, so that the project means the same on every file system."""
    return all(a.casefold() == b.casefold() for a, b in zip(one.parts, other.parts, strict=False))
