"""Keeps dbt's parse for as long as nothing that it read has changed, and the SQL last rendered.

Both serve to describe a project without starting dbt. A run relies on neither.
"""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from pydantic import TypeAdapter

from rocky_engine.cache_files import CACHE_FOLDER, CacheFile
from rocky_engine.documents import Value
from rocky_engine.hashing import digest
from rocky_engine.loaders.dbt.nodes import DbtProject
from rocky_engine.loaders.dbt.process import environment
from rocky_engine.version import PACKAGE_VERSION

_READ_BY_DBT = (".sql", ".yml", ".yaml", ".md", ".csv", ".py", ".js", ".j2", ".jinja", ".jinja2")
_BESIDE_PROJECT = (".env", ".dbtignore", "dbt_packages")
# A file's times are a little behind the clock.
_TICK_NS = 20_000_000


class _Parse(Value):
    project: DbtProject
    signature: str


class Rendered(Value):
    definition: str  # of the node when it was rendered
    sql: str


class DbtCache:
    def __init__(self, root: Path, folder: Path, arguments: Sequence[str]) -> None:
        """Make it before dbt starts, which adds the variables of `.env` to the environment."""
        self._started, self._environment = time.time_ns(), environment()
        self._folder = root / CACHE_FOLDER
        self._name = digest(str(folder), list(arguments))[:16]
        # An edit to the code that reads the manifest, as in a checkout, counts as a new version.
        code = [*Path(__file__).parent.rglob("*.py")]
        # So does an upgrade of dbt, which writes this file again.
        installed = spec.submodule_search_locations if (spec := find_spec("dbt")) else None
        code += [Path(package, "version.py") for package in installed or ()]
        self._key = digest(PACKAGE_VERSION, _signature(code))

    def parse(self) -> DbtProject | None:
        with suppress(ValueError):
            if contents := self._file("parse").read(self._key):
                known = _Parse.model_validate_json(contents)
                if known.signature == self._signature(known.project, [*_files(known.project)]):
                    return known.project
        return None

    def keep_parse(self, project: DbtProject) -> None:
        files = [*_files(project)]
        signature = self._signature(project, files)
        # A file that was saved or removed meanwhile may have been read before that.
        folders = [Path(parent) for start in project.watched for parent, _, _ in os.walk(start)]
        if all(seen[-1] < self._started - _TICK_NS for seen in _signature([*files, *folders])):
            known = _Parse(project=project, signature=signature)
            self._file("parse").write(self._key, known.model_dump_json().encode())

    def rendered(self, target: str) -> dict[str, Rendered]:
        contents = self._rendered_file(target).read(PACKAGE_VERSION)
        return TypeAdapter(dict[str, Rendered]).validate_json(contents) if contents else {}

    def keep_rendered(self, target: str, rendered: Mapping[str, Rendered]) -> None:
        contents = TypeAdapter(dict[str, Rendered]).dump_json(dict(rendered))
        self._rendered_file(target).write(PACKAGE_VERSION, contents)

    def _file(self, kind: str) -> CacheFile:
        return CacheFile(self._folder, f"dbt-{kind}-{self._name}.json")

    def _rendered_file(self, target: str) -> CacheFile:
        return CacheFile(self._folder, f"dbt-rendered-{digest(target)[:16]}.json")

    def _signature(self, project: DbtProject, files: Sequence[Path]) -> str:
        flags = (name for name in self._environment if name.startswith("DBT_"))
        # The files' times salt this hash, which may cover a variable with a secret.
        names = {*project.variables, *flags, "HOME"} - {"DBT_USE_COLORS"}
        return digest(_signature(files), {name: self._environment.get(name) for name in names})


def _files(project: DbtProject) -> Iterator[Path]:
    yield from (project.root / name for name in _BESIDE_PROJECT)
    yield from (path for path in project.root.glob("*.y*ml") if not path.name.startswith("."))
    for start in project.watched:
        if not start.is_dir():
            yield start
        for parent, _, names in os.walk(start):
            yield from (Path(parent, name) for name in names if name.lower().endswith(_READ_BY_DBT))


def _signature(files: Sequence[Path]) -> list[tuple[str, int, int, int]]:
    found = []
    for path in files:
        with suppress(OSError):
            status = path.stat()
            found.append((str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return sorted(found)
