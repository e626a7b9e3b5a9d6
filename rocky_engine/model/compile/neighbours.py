"""The models of a project's other pipelines."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from rocky_engine.errors import ProjectError
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.loaders.rocky.model_files import load_models
from rocky_engine.model.model import Model


def neighbours(
    pipeline: Pipeline, among: Iterable[str], *, same_database: bool
) -> Iterator[tuple[str, Model]]:
    """Each comes with the name of its pipeline."""
    for name in among:
        # A pipeline that does not load cannot run, and says so itself.
        with suppress(ProjectError):
            other = pipeline.project.pipeline(name)
            if name != pipeline.name and (
                not same_database or other.adapter.storage == pipeline.adapter.storage
            ):
                yield from ((name, model) for model in load_models(other).models)
