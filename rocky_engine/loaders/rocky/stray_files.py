"""The files among a pipeline's models and contracts that are not read."""

import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path

from rocky_engine.errors import did_you_mean
from rocky_engine.loaders import files
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.loaders.rocky.sidecar import Sidecar
from rocky_engine.model.model import Model
from rocky_engine.paths import label, name_key
from rocky_engine.unused import UnmetGuard, Unused

DEFAULTS = "_defaults.toml"
TEST_DEFINITIONS = "test_definitions.toml"
CONTRACT = ".contract.toml"
GROUPS = "groups"
_NO_SIDECARS = (DEFAULTS, TEST_DEFINITIONS, "rocky.toml", "pyproject.toml")
_NO_MODELS = ("__init__.py", "definitions.py", "conftest.py")


def stray(path: Path, listing: files.FolderListing, pipeline: Pipeline) -> Unused | None:
    """Return what is wrong with a file that is not SQL. `listing` is that of its folder."""
    # Models at the project's root share their folder with its code, and with other tools' files.
    is_shared = pipeline.models_dir == pipeline.project.root
    match path.suffix.lower():
        case ".toml" if _is_orphan(path, listing, pipeline):
            return _orphan(path, is_shared)
        case ".py" if not is_shared and path.name.lower() not in _NO_MODELS:
            return UnmetGuard(
                "Python models are not built",
                hint="move the file out of the models directory; for a table that Python "
                "computes, write a Dagster asset",
            )
        case _ if reason := files.hidden_extension(path, ".sql", ".toml"):
            return UnmetGuard(f"the file is not read, because {reason}")
        case ".yml" | ".yaml":
            return Unused("YAML is not read; a model's settings and checks go in NAME.toml")
        case "" if not path.exists():
            kind = Unused if is_shared else UnmetGuard
            return kind(
                "the link leads nowhere, so no model is read from it", hint="mend or remove it"
            )
    return None


def _is_orphan(path: Path, listing: files.FolderListing, pipeline: Pipeline) -> bool:
    name = path.name.lower()
    is_group = path.parent.name.lower() == GROUPS
    if name in _NO_SIDECARS or is_group or path.parent == pipeline.contracts_dir:
        return False
    stem = name.removesuffix(CONTRACT).removesuffix(".toml")
    return not any(stem + suffix in listing for suffix in (".sql", ".csv", ".tsv"))


def _orphan(path: Path, is_shared: bool) -> Unused | None:
    try:
        keys = tomllib.loads(files.read_text(path, path.name)).keys()
        is_harmless = keys.isdisjoint([*Sidecar.known_keys(), "rules"]) if is_shared else not keys
    except tomllib.TOMLDecodeError:
        is_harmless = False  # as is an unquoted ${VAR}
    if is_harmless:
        return None
    suffix = CONTRACT if path.name.lower().endswith(CONTRACT) else ".toml"
    stems = [model.stem for model in path.parent.glob("*.[sS][qQ][lL]")]
    stems += [Path(DEFAULTS).stem, Path(TEST_DEFINITIONS).stem]
    return UnmetGuard(
        "no .sql file has this name, so these settings apply to no model",
        hint=did_you_mean(path.name[: -len(suffix)], stems, "name it after a model, or remove it"),
    )


def stray_contracts(
    pipeline: Pipeline, own: Iterable[Model], every: Iterable[Model]
) -> Iterator[Unused]:
    """The files in `contracts/` that bind no model.

    All pipelines share the folder, so `every` model of the project is read if `own` leaves a doubt.
    """
    names = {name_key(model.name) for model in own}
    yield from _contracts_of_no_model(pipeline, names, every)
    yield from _misplaced_contracts(pipeline, names)


def _contracts_of_no_model(
    pipeline: Pipeline, names: set[str], every: Iterable[Model]
) -> Iterator[Unused]:
    project, folder = pipeline.project, pipeline.contracts_dir
    beside = files.FolderListing(folder)
    contracts = {
        name_key(path.name).removesuffix(CONTRACT): path
        for path in sorted(folder.glob("*"))
        if path.name.lower().endswith(CONTRACT) and not files.is_hidden(path.name)
    }
    if contracts.keys() <= names:
        return
    names = names | {name_key(model.name) for model in every}
    for name, path in contracts.items():
        if name not in names and f"{name}.sql" not in beside:
            yield UnmetGuard(
                "no model has this name, so the contract binds nothing",
                hint=did_you_mean(name, names, "name it after a model, or remove it"),
                file=label(path, project.root),
            )


def _misplaced_contracts(pipeline: Pipeline, names: set[str]) -> Iterator[Unused]:
    """The files among the contracts that are named after a model, but are not read."""
    folder, root = pipeline.contracts_dir, pipeline.project.root
    if pipeline.models_dir.is_relative_to(folder) or folder.is_relative_to(pipeline.models_dir):
        return  # these may be the models' own files
    for path in sorted(folder.rglob("*.toml")):
        name = name_key(path.name).removesuffix(CONTRACT).removesuffix(".toml")
        if name in names and name + CONTRACT not in files.FolderListing(folder):
            yield UnmetGuard(
                f"the file is not read, so it does not bind {name}",
                hint=f"move it to {label(folder / (name + CONTRACT), root)}, or remove it",
                file=label(path, root),
            )
