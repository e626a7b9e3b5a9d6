"""Remembers how each text of SQL was analyzed.

An entry depends on its text and on the code that analyzed it, and on nothing else in the project.
So no entry can go stale: a file that is damaged, or that other code wrote, is simply not used.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from importlib import import_module
from inspect import getfile
from pathlib import Path

from blake3 import blake3
from pydantic import TypeAdapter

from rocky_engine import sql
from rocky_engine.cache_files import CACHE_FOLDER, CacheFile
from rocky_engine.hashing import digest
from rocky_engine.model.manifest import Manifest
from rocky_engine.sql.dialects import Dialect
from rocky_engine.sql.query import Query
from rocky_engine.version import PACKAGE_VERSION


class Analyses:
    def __init__(self, manifest: Manifest) -> None:
        name = f"analyses-{digest(manifest.name)[:8]}.json"
        self._file = CacheFile(manifest.root / CACHE_FOLDER, name)
        self._dialect = manifest.adapter.dialect
        self._known: dict[str, Query] = {}
        self._used: dict[str, Query] = {}
        with suppress(OSError, ValueError):
            if entries := self._file.read(_analyzer(self._dialect)):
                self._known = _codec().validate_json(entries)
        self._stored = len(self._known)

    def prepare(self, texts: Iterable[str]) -> None:
        new = {text for text in texts if text not in self._known}
        self._known.update(self._dialect.analyze_all(new))

    def of(self, text: str) -> Query:
        if text not in self._known:
            self._known[text] = self._dialect.analyze(text)
        self._used[text] = self._known[text]
        return self._used[text]

    def save(
        self, also: Iterable[str] = (), unless: Callable[[str], bool] = lambda text: False
    ) -> None:
        """Keep what was used and `also` these texts, if anything had to be analyzed."""
        if len(self._known) == self._stored:
            return
        texts = (text for text in (*self._used, *also) if text in self._known and not unless(text))
        kept = {text: self._known[text] for text in texts}
        self._file.write(_analyzer(self._dialect), _codec().dump_json(kept))


@cache
def _codec() -> TypeAdapter[dict[str, Query]]:
    return TypeAdapter(dict[str, Query])


@cache
def _analyzer(dialect: Dialect) -> str:
    """Return a hash of the code that analyzes SQL. Two commits may share a version number."""
    modules = [*sorted(Path(sql.__file__).parent.rglob("*.py")), Path(getfile(type(dialect)))]
    code = blake3(b"".join(module.read_bytes() for module in modules)).hexdigest()
    parser = import_module(dialect.parser)
    return digest(PACKAGE_VERSION, dialect.name, parser.__version__, code)
