"""The files that a code location is made from, and which of them have been saved."""

import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from rocky_engine import api

# Each file's time of change and size, by its path.
Files = dict[str, tuple[int, int]]

_SOURCE = (".sql", ".toml", ".yml", ".yaml", ".md", ".j2", ".jinja", ".jinja2", ".py")
_SEEDS = (".csv", ".tsv")
_CODE = (".py", ".yaml", ".yml")
_INSTALLED = {"__pycache__", "node_modules", "dbt_packages", "site-packages", "dist-packages"}
# One of these marks a folder that a tool writes: a virtual environment, or dbt's `target`.
_GENERATED = {"pyvenv.cfg", "partial_parse.msgpack", "graph.gpickle"}


class Folder(api.Value):
    path: str
    suffixes: tuple[str, ...]
    is_deep: bool = False


def of_project(path: Path) -> Iterator[Folder]:
    """Yield a project's folders, given it or its `rocky.toml`. Data counts only if it is a seed."""
    root = (path if path.is_dir() else path.parent).absolute()
    yield Folder(path=str(root), suffixes=_SOURCE, is_deep=True)
    yield Folder(path=str(root / "seeds"), suffixes=_SEEDS, is_deep=True)


def of_models(root: Path, graph: api.Graph) -> Iterator[Folder]:
    """Yield the folder of each model and seed. It may lie outside the project, or behind a link."""
    for file in (root / model.spec.file for model in graph.models.values()):
        yield Folder(path=str(file.parent), suffixes=(file.suffix.lower(), ".toml"))


def of_code() -> Iterator[Folder]:
    """Yield the folder of each imported module that is neither installed nor ours."""
    ours = (Path(__file__).parent, Path(str(api.__file__)).parents[1])
    others = [*ours, *(Path(sysconfig.get_path(name)) for name in ("stdlib", "scripts"))]
    files = (getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()])
    for folder in {Path(file).absolute().parent for file in files if isinstance(file, str)}:
        if _INSTALLED.isdisjoint(folder.parts) and not any(map(folder.is_relative_to, others)):
            yield of_definitions(folder)


def of_definitions(folder: Path) -> Folder:
    return Folder(path=str(folder), suffixes=_CODE)


def scan(folders: Iterable[Folder]) -> Files:
    found: Files = {}
    for path in (path for folder in folders for path in _paths(folder)):
        with suppress(OSError):  # an editor is replacing it
            status = path.stat()
            found[str(path)] = status.st_mtime_ns, status.st_size
    return found


def _paths(folder: Folder) -> Iterator[Path]:
    home = os.getenv("DAGSTER_HOME")
    for parent, inner, names in os.walk(folder.path):
        is_generated = parent == home or not _GENERATED.isdisjoint(names)
        if is_generated and parent != folder.path:
            inner.clear()
            continue
        inner[:] = (n for n in inner if folder.is_deep and n[0] != "." and n not in _INSTALLED)
        for name in names:
            # A name that is no text could not be noted, and is no model's either.
            if name[0] != "." and name.lower().endswith(folder.suffixes) and name.isprintable():
                yield Path(parent, name)
