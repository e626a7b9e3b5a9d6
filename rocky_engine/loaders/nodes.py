"""Each seed as a model, so that one runner writes every table."""

from contextlib import suppress
from dataclasses import replace

from rocky_engine.errors import ProjectError
from rocky_engine.hashing import digest
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.loaders.rocky.model_files import ModelFiles, load_models
from rocky_engine.loaders.rocky.seeds import BrokenSeed, Seed, find_seeds
from rocky_engine.loaders.rocky.sidecar import Skip
from rocky_engine.model.model import Model
from rocky_engine.model.strategy import SeedLoad
from rocky_engine.sql.names import fold
from rocky_engine.strategies.seeds.snapshot import file_digest

# Raising this reloads every seed once. Do so when the same file would give another table.
_READER_VERSION = 2


def load_nodes(pipeline: Pipeline) -> ModelFiles:
    """The pipeline's seeds and then its models. With `seeds_dir` set, the seeds alone."""
    project = pipeline.project
    if pipeline.seeds_dir:
        # `rocky seed` loads what it can: it reports broken seeds itself, and reads no model.
        models: list[Model] = []
        with suppress(ProjectError):
            models = load_models(pipeline).models
        seeds = find_seeds(pipeline, pipeline.seeds_dir).seeds
        return ModelFiles(_as_models(pipeline, seeds, models))
    # Replication pipelines have the seeds only in a project that has no other kind.
    if pipeline.replication and pipeline.name != project.runnable[0]:
        return load_models(pipeline)
    files = find_seeds(pipeline)
    is_default = pipeline.models_dir == project.root / "models" and not pipeline.replication
    try:
        found = load_models(pipeline)
    except ProjectError:
        if not (files.seeds and is_default) or any(project.root.glob("[mM][oO][dD][eE][lL][sS]")):
            raise
        found = ModelFiles()  # a project of seeds alone
    return ModelFiles(
        [*_as_models(pipeline, files.seeds, found.models), *found.models],
        [*(seed.error for seed in files.seeds if isinstance(seed, BrokenSeed)), *found.errors],
        [*files.unused, *found.unused],
    )


def _as_models(
    pipeline: Pipeline, seeds: list[Seed | BrokenSeed], models: list[Model]
) -> list[Model]:
    """A seed that has a model's name goes by the name of its table, as in `seeds.countries`."""
    taken = {fold(model.name) for model in models}
    nodes = (_as_model(pipeline, seed) for seed in seeds if isinstance(seed, Seed))
    return [replace(n, name=n.target.short) if fold(n.name) in taken else n for n in nodes]


def _as_model(pipeline: Pipeline, seed: Seed) -> Model:
    try:
        contents = file_digest(seed)
    except ProjectError:
        contents = "unreadable"  # its load fails and says why, which stops no other command
    settings = seed.settings.model_dump(
        mode="json", exclude={"name", "target", "classification"}, exclude_defaults=True
    )
    reading = digest(_READER_VERSION, settings, seed.path.suffix.lower())
    return Model(
        name=seed.name,
        path=seed.path,
        file=seed.file,
        sql="",
        target=seed.target,
        strategy=SeedLoad(type="seed", contents=contents, reading=reading),
        depends_on=(),
        sources=(),
        skip=Skip(),
        surrogate_keys=(),
        tags={},
        group=None,
        description=None,
        tests=(),
        unit_tests=(),
        budget=None,
        freshness=None,
        column_descriptions={},
        classification=seed.settings.classification,
        dialect=pipeline.dialect,
        seed=seed,
    )
