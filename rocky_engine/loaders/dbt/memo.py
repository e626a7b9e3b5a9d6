"""Remembers from run to run what dbt's slowest pure functions return.

dbt compiles every Jinja template again in each run, which takes a tenth of one that builds nothing.
"""

import marshal
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from rocky_engine.cache_files import CACHE_FOLDER, CacheFile
from rocky_engine.hashing import digest

_MOST_ENTRIES = 20_000  # beyond that, only those of the last run are kept


class Memo:
    def __init__(self, root: Path, versions: str, secrets: Collection[str]) -> None:
        self._file = CacheFile(root / CACHE_FOLDER, "dbt-templates")
        self._key, self._secrets = digest(versions, sys.version), secrets
        contents = self._file.read(self._key)
        self._known: dict[str, Any] = marshal.loads(contents) if contents else {}
        self._used: dict[str, Any] = {}

    def of(self, texts: Collection[str], compute: Callable[[], Any]) -> Any:
        """Return what `compute` gives, which must follow from these texts alone."""
        if any(secret in text for secret in self._secrets for text in texts):
            return compute()
        key = digest(list(texts))[:32]
        if key not in self._used:
            self._used[key] = self._known[key] if key in self._known else compute()
        return self._used[key]

    def save(self) -> None:
        if not self._used.keys() <= self._known.keys():
            earlier = self._known if len(self._known) < _MOST_ENTRIES else {}
            self._file.write(self._key, marshal.dumps(earlier | self._used))
