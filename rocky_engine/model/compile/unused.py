"""Gathers the settings and files of a pipeline that the engine does not act on."""

from collections.abc import Iterator
from dataclasses import replace

from rocky_engine.errors import did_you_mean
from rocky_engine.loaders import files
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.loaders.rocky.model_files import ModelFiles
from rocky_engine.loaders.rocky.stray_files import CONTRACT
from rocky_engine.model.compile.neighbours import neighbours
from rocky_engine.paths import label
from rocky_engine.unused import UnmetGuard, Unused


def find_unused(pipeline: Pipeline, loaded: ModelFiles) -> Iterator[Unused]:
    yield from pipeline.project.unused_settings(pipeline.name)
    yield from loaded.unused
    # A model that did not load would make its contract look misnamed.
    if not (loaded.errors or pipeline.replication or pipeline.seeds_dir):
        yield from _contracts_of_no_model(pipeline, loaded)
        yield from _misplaced_contracts(pipeline, loaded)


def _contracts_of_no_model(pipeline: Pipeline, loaded: ModelFiles) -> Iterator[Unused]:
    """All pipelines share the folder, and `--models` may name only a part of this one."""
    project, folder = pipeline.project, pipeline.contracts_dir
    beside = files.FolderListing(folder)
    contracts = {
        files.name_key(path.name).removesuffix(CONTRACT): path
        for path in sorted(folder.glob("*"))
        if path.name.lower().endswith(CONTRACT) and not files.is_hidden(path.name)
    }
    names = {files.name_key(model.name) for model in loaded.models if not model.seed}
    if contracts.keys() <= names:
        return
    every = neighbours(replace(pipeline, name=""), project.transformations, same_database=False)
    names |= {files.name_key(model.name) for _, model in every}
    for name, path in contracts.items():
        if name not in names and f"{name}.sql" not in beside:
            yield UnmetGuard(
                "no model has this name, so the contract binds nothing",
                hint=did_you_mean(name, names, "name it after a model, or remove it"),
                file=label(path, project.root),
            )


def _misplaced_contracts(pipeline: Pipeline, loaded: ModelFiles) -> Iterator[Unused]:
    """The files among the contracts that are named after a model, but are not read."""
    folder, root = pipeline.contracts_dir, pipeline.project.root
    if pipeline.models_dir.is_relative_to(folder) or folder.is_relative_to(pipeline.models_dir):
        return  # these may be the models' own files
    names = {files.name_key(model.name) for model in loaded.models if not model.seed}
    for path in sorted(folder.rglob("*.toml")):
        name = files.name_key(path.name).removesuffix(CONTRACT).removesuffix(".toml")
        if name in names and name + CONTRACT not in files.FolderListing(folder):
            yield UnmetGuard(
                f"the file is not read, so it does not bind {name}",
                hint=f"move it to {label(folder / (name + CONTRACT), root)}, or remove it",
                file=label(path, root),
            )
