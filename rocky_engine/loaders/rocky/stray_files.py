"""The files among a pipeline's models from which no model is read."""

import tomllib
from pathlib import Path

from rocky_engine.errors import did_you_mean
from rocky_engine.loaders import files
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.loaders.rocky.sidecar import Sidecar
from rocky_engine.unused import UnmetGuard, Unused

DEFAULTS = "_defaults.toml"
TEST_DEFINITIONS = "test_definitions.toml"
CONTRACT = ".contract.toml"
GROUPS = "groups"
_NO_SIDECARS = (DEFAULTS, TEST_DEFINITIONS, "rocky.toml", "pyproject.toml")
_NO_MODELS = ("__init__.py", "definitions.py", "conftest.py")


def stray(path: Path, listing: files.FolderListing, pipeline: Pipeline) -> Unused | None:
    """What is wrong with a file that is not SQL. `listing` is that of its folder."""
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
        case ".txt" if reason := files.hidden_extension(path, ".sql", ".toml"):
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
    stems = [each.stem for each in path.parent.glob("*.[sS][qQ][lL]")]
    stems += [Path(DEFAULTS).stem, Path(TEST_DEFINITIONS).stem]
    return UnmetGuard(
        "no .sql file has this name, so these settings apply to no model",
        hint=did_you_mean(path.name[: -len(suffix)], stems, "name it after a model, or remove it"),
    )
