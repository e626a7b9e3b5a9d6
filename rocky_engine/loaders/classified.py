"""Whether a project classifies anything."""

from contextlib import suppress

from rocky_engine.errors import ProjectError
from rocky_engine.loaders.project import Project
from rocky_engine.loaders.rocky.model_files import load_models
from rocky_engine.loaders.rocky.seeds import Seed, find_seeds


def has_classified_columns(project: Project) -> bool:
    """A mask counts too, since a table may keep the tags of SQL that is gone.

    Without one this reads every model's file, so ask only when something has failed.
    """
    if project.config.mask_policy.tags:
        return True
    for name in project.transformations:
        with suppress(ProjectError):
            pipeline = project.pipeline(name)
            seeds = (each for each in find_seeds(pipeline).seeds if isinstance(each, Seed))
            if any(seed.settings.classification for seed in seeds):
                return True
            if any(model.classification for model in load_models(pipeline).models):
                return True
    return False
