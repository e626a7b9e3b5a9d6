"""Finds models that would write over another's Delta folder, or over a replicated table."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from rocky_engine.errors import ProjectError
from rocky_engine.model.manifest import Manifest
from rocky_engine.model.model import Model

Overlap = tuple[ProjectError, Model]


def overlaps(manifest: Manifest, models: Collection[Model]) -> Iterator[Overlap]:
    yield from _of_folders(manifest, models)
    yield from _of_copies(manifest, models)


def _of_copies(manifest: Manifest, models: Iterable[Model]) -> Iterator[Overlap]:
    """A copy that a model had replaced would take its bound from the model's rows."""
    by_target = {model.target: model for model in models}
    for other in manifest.neighbours:
        for copy in (
            other.manifest().models if other.is_replication and other.shares_warehouse else ()
        ):
            if model := by_target.get(copy.target):
                message = f"the pipeline {other.name} also writes {copy.target}"
                yield ProjectError(message, hint="give one of them another target"), model


def _of_folders(manifest: Manifest, models: Iterable[Model]) -> Iterator[Overlap]:
    """A write replaces everything in its table, and a vacuum deletes what else lies below it."""
    own = list(_folders(manifest, models))
    if not own:
        return
    others = (model for other in manifest.neighbours for model in other.manifest().models)
    taken = [
        (manifest.root / ".rocky", "the project's .rocky folder"),
        *((folder, _whose(model)) for folder, model in _folders(manifest, others)),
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


def _folders(manifest: Manifest, models: Iterable[Model]) -> Iterator[tuple[Path, Model]]:
    for model in models:
        if delta := model.strategy.delta_table:
            yield manifest.adapter.path(delta.storage_prefix), model


def _nested(one: Path, other: Path) -> bool:
    """Without case, so that the project means the same on every file system."""
    return all(a.casefold() == b.casefold() for a, b in zip(one.parts, other.parts, strict=False))
