"""Finds a project's seed files and reads their sidecars."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path, PurePath
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from rocky_engine.adapters.capabilities import Capability
from rocky_engine.errors import ProjectError
from rocky_engine.loaders import files
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.loaders.rocky.sidecar import ModelTarget
from rocky_engine.model.masks import ColumnTags
from rocky_engine.paths import label
from rocky_engine.settings import Identifier, Settings, validate
from rocky_engine.sql.names import IDENTIFIER, TableName, fold
from rocky_engine.sql.tokens import code_tokens
from rocky_engine.unused import UnmetGuard, Unused

_SUFFIXES = (".csv", ".tsv")
_TRANSACTION_WORDS = ("BEGIN", "START", "COMMIT", "END", "ROLLBACK", "ABORT")


def _date_format(text: str) -> str:
    parts = sorted(part.lower().replace("b", "m") for part in re.findall("%[dmbBYy]", text))
    if parts != ["%d", "%m", "%y"] or text.count("%") != len(parts):
        raise ValueError('write a day, a month and a year, such as "%d/%m/%Y" or "%b %d, %y"')
    return text


class SeedSidecar(Settings):
    name: Identifier | None = None
    target: ModelTarget = Field(default_factory=ModelTarget.model_construct)
    column_types: dict[str, str] = Field(default_factory=dict)
    pre_hook: tuple[str, ...] = ()
    post_hook: tuple[str, ...] = ()
    strategy: Literal["drop_and_recreate"] = "drop_and_recreate"
    delimiter: Literal[",", ";", "\t", "|"] | None = None
    decimal_separator: Literal[".", ","] | None = None
    date_format: Annotated[str, AfterValidator(_date_format)] | None = None
    null_values: tuple[str, ...] = ()
    classification: ColumnTags = Field(default_factory=dict)


@dataclass(frozen=True)
class Seed:
    name: str
    path: Path
    file: str  # the path as messages show it
    target: TableName
    settings: SeedSidecar
    sidecar: str  # its name, for hints; the file need not exist
    root: Path  # of the project, to which the paths in its hooks are relative
    # Whether a column is classified, so that no message may quote it. None asks about any column.
    hides: Callable[[str | None], bool] = field(default=lambda column: False, compare=False)


@dataclass(frozen=True)
class BrokenSeed:
    """A seed whose name or sidecar is invalid, so that its target is unknown."""

    name: str
    path: Path
    error: ProjectError


@dataclass(frozen=True)
class SeedFiles:
    seeds: list[Seed | BrokenSeed] = field(default_factory=list)  # by folder and file name
    unused: list[Unused] = field(default_factory=list)


def is_seed_file(path: PurePath) -> bool:
    return path.suffix.lower() in _SUFFIXES


def find_seeds(pipeline: Pipeline, folder: Path | None = None) -> SeedFiles:
    """Those in `folder` and below it. By default that is `seeds/`, which need not exist."""
    root, found = pipeline.project.root, SeedFiles()
    start = folder or root / "seeds"
    files.refuse_other_case(start)

    def unreadable(error: OSError) -> None:
        raise ProjectError(
            f"cannot read the seeds directory {error.filename}: {error.strerror}",
            hint="put .csv or .tsv files there, or pass --seeds with their directory",
        )

    if folder or start.is_dir():
        for parent, folders, names in os.walk(start, onerror=unreadable, followlinks=True):
            folders[:] = sorted(name for name in folders if files.is_searched(Path(parent, name)))
            paths = [Path(parent, name) for name in sorted(names) if not files.is_hidden(name)]
            _add_folder(found, pipeline, paths, files.FolderListing(Path(parent)))
    return found


def _add_folder(
    found: SeedFiles, pipeline: Pipeline, paths: list[Path], listing: files.FolderListing
) -> None:
    sidecars = {files.name_key(f"{path.stem}.toml") for path in paths if is_seed_file(path)}
    for path in paths:
        file = label(path, pipeline.project.root)
        if is_seed_file(path):
            try:
                found.seeds.append(_seed(pipeline, path, listing.find(f"{path.stem}.toml")))
            except ProjectError as error:
                error.file = error.file or file
                found.seeds.append(BrokenSeed(path.stem, path, error))
        elif path.suffix.lower() == ".toml" and files.name_key(path.name) not in sidecars:
            message, hint = "no .csv or .tsv file has this name", "rename or remove it"
            found.unused.append(UnmetGuard(message, hint=hint, file=file))
        elif path.suffix.lower() in (".xlsx", ".xls", ".ods"):
            found.unused.append(Unused(f"{file} is ignored: save it as CSV UTF-8 to load it"))
        elif reason := files.hidden_extension(path, *_SUFFIXES, ".toml"):
            found.unused.append(UnmetGuard(f"the file is not read, because {reason}", file=file))


def _seed(pipeline: Pipeline, path: Path, found: Path | None) -> Seed:
    root, sidecar = pipeline.project.root, found or path.with_suffix(".toml")
    file, sidecar_file = label(path, root), label(sidecar, root)
    text = files.read_text(sidecar, sidecar_file) if found else ""
    table = files.parse_toml(text, sidecar_file, substitute=False)
    settings = validate(SeedSidecar, table, sidecar_file)
    if any(map(_controls_transaction, settings.pre_hook + settings.post_hook)):
        raise ProjectError(
            "a hook begins or ends a transaction",
            hint="remove that statement; a seed and its hooks already are one transaction",
            file=sidecar_file,
        )
    name = settings.name or path.stem
    if not IDENTIFIER.fullmatch(name):
        raise ProjectError(
            f"{name!r} is not a valid seed name",
            hint=f"use only A-Z, a-z, 0-9 and _ in its name, or set `name` in {sidecar.name}",
            file=file,
        )
    own, catalog = settings.target, pipeline.namespace.catalog
    target = TableName(own.catalog or catalog, own.schema_name or "seeds", own.table or name)
    # A run is refused for this as a whole, but `rocky seed` goes on with the other seeds.
    if (
        pipeline.seeds_dir
        and pipeline.adapter.can(Capability.DATABASE_FILES)
        and fold(target.catalog) != fold(catalog)
    ):
        raise ProjectError(
            f"the seed writes to the catalog '{own.catalog}', but only '{catalog}' can be written",
            hint="a DuckDB catalog is named after its file; correct `catalog` or leave it out",
            file=sidecar_file,
        )
    return Seed(name, path, file, target, settings, sidecar.name, pipeline.project.root)


def _controls_transaction(hook: str) -> bool:
    tokens = code_tokens(f"; {hook}")
    return any(
        before.text == ";" and token.is_word(*_TRANSACTION_WORDS)
        for before, token in pairwise(tokens)
    )
