"""Tells a model that has no record yet from a name that is misspelt."""

from rocky_engine.loaders.load import load_manifest
from rocky_engine.loaders.project import Project


def model_names(project: Project) -> list[str]:
    pipelines = map(project.pipeline, project.runnable)
    return [each.name for pipeline in pipelines for each in load_manifest(pipeline).models]
