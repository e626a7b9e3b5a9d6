"""A cache of tags that may depend on each other in a circle, as two pipelines' tables can."""

from collections.abc import Callable, Hashable
from threading import RLock

from rocky_engine.governance.tags import Tags


class Fixpoint:
    def __init__(self) -> None:
        self._known: dict[Hashable, Tags] = {}
        self._open: list[Hashable] = []
        # For a key that was asked for while it was being computed: the answer that was given.
        self._assumed: dict[Hashable, Tags] = {}
        self._is_stale = False
        self._lock = RLock()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._known

    @property
    def current(self) -> Hashable | None:
        """The key that this thread is computing."""
        with self._lock:
            return self._open[-1] if self._open else None

    def get(self, key: Hashable, compute: Callable[[], Tags]) -> Tags:
        """Starts again for as long as an assumed answer turns out to lack a tag."""
        with self._lock:
            if key in self._open:
                return self._assumed.setdefault(key, Tags())
            settled = len(self._known)
            while key not in self._known:
                self._open.append(key)
                try:
                    found = self._known[key] = compute()
                finally:
                    self._open.pop()
                assumed = self._assumed.get(key)
                if assumed is not None and found and assumed | found != assumed:
                    self._assumed[key], self._is_stale = assumed | found, True
                if self._is_stale and not self._open:
                    self._known = dict(list(self._known.items())[:settled])
                    self._is_stale = False
            return self._known[key]
