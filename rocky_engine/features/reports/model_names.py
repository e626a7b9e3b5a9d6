"""Tells a model that has no record yet from a name that is misspelt."""

from rocky_engine.loaders.load import load_manifest
from rocky_engine.loaders.project import Project


def model_names(project: Project) -> list[str]:
    """Return the name of every model and seed in the project, without compiling it."""
    pipelines = map(project.pipeline, project.runnable)
    return [model.name for pipeline in pipelines for model in load_manifest(pipeline).models]
