"""The tags of one table's columns, and how a query passes them from its inputs to its outputs."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from threading import RLock
from typing import NamedTuple

from rocky_engine.sql.names import fold
from rocky_engine.sql.origins import origins_of
from rocky_engine.sql.query import EVERY_COLUMN, NO_TABLE, Flow, Origin, Output, Query, stems

_COPIES = ("direct", "cast", "try_cast")
_ANY_OTHER = "\0"  # the name of no column


class Tag(NamedTuple):
    """A tag, and the column to which it was given."""

    name: str
    model: str
    column: str


TagSet = frozenset[Tag]


@dataclass(frozen=True)
class Tags:
    named: Mapping[str, TagSet] = field(default_factory=dict)  # by folded column; may be empty
    others: TagSet = frozenset()  # of the columns whose names only the warehouse knows

    def __bool__(self) -> bool:
        return bool(self.others) or any(self.named.values())

    def __or__(self, other: "Tags") -> "Tags":
        if not (self and other):
            return self or other
        names = {**self.named, **other.named}
        return Tags({n: self.of(n) | other.of(n) for n in names}, self.others | other.others)

    def of(self, column: str) -> TagSet:
        """Return a column's tags.

        `*` over a join can select `email` twice. DuckDB calls the second `email_1`, so that name
        gets the tags of `email`.
        """
        key = fold(column)
        if key in self.named:
            return self.named[key]
        return self.others.union(*(self.named.get(stem, ()) for stem in stems(key)))

    def names(self, column: str) -> list[str]:
        return sorted({tag.name for tag in self.of(column)})

    def label(self, column: str) -> str | None:
        """Return the column's tags as one text, as reports and catalogs show them."""
        return ", ".join(self.names(column)) or None

    @property
    def every(self) -> TagSet:
        return self.others.union(*self.named.values())

    def overridden(self, own: Mapping[str, TagSet]) -> "Tags":
        return Tags({**self.named, **own}, self.others)


class Input(NamedTuple):
    """One of the tables that a query reads."""

    tags: Tags
    key: object  # equal for two references to one table
    columns: object  # equal for two tables that are known to have the same columns in one order


def derive(
    query: Query,
    inputs: Sequence[Input],
    own: Mapping[str, TagSet],
    hides: Callable[[TagSet], bool],
) -> Tags:
    """Return the tags of a query's columns, where the user has given some of them their `own`."""
    outputs = _revealing(query)
    tags = {source.key: source.tags for source in inputs} | {None: Tags(own)}
    keys = [*(source.key for source in inputs), None]  # NO_TABLE is the last
    # A column that is made of several is used only where all of those are.
    composites: list[tuple[set[tuple[int, str]], TagSet]] = []
    for column, given in own.items():
        for origin in covered_inputs(query, column, hides(given)):
            key = keys[origin.table]
            tags[key] |= Tags({fold(origin.column): given})
        if parts := _columns(o for o in _origins(outputs, column) if o.flow is Flow.VALUE):
            composites.append((parts, given if hides(given) else frozenset()))

    def through(origins: frozenset[Origin]) -> TagSet:
        ordered = {inputs[o.table].columns for o in origins if o.flow is Flow.ORDER}
        read = _columns(origins)
        found = {tag for parts, given in composites if parts <= read for tag in given}
        for origin in origins:
            if origin.flow is not Flow.ORDER or len(ordered) > 1:
                above = tags[keys[origin.table]]
                found |= above.every if origin.column == EVERY_COLUMN else above.of(origin.column)
        return frozenset(found)

    names = {fold(o.name): None for o in outputs if o.name and o.name != EVERY_COLUMN}
    for star in (output for output in outputs if output.name == EVERY_COLUMN):
        for origin in star.origins:
            carried = tags[keys[origin.table]].named if origin.column == EVERY_COLUMN else ()
            names |= {name: None for name in carried if name not in star.excluded}
    has_star = any(output.name == EVERY_COLUMN for output in outputs)
    unnamed = (o for o in outputs if o.name is None or (o.spreads and not has_star))
    others = _origins(outputs, _ANY_OTHER).union(*(output.origins for output in unnamed))
    derived = Tags({name: through(_origins(outputs, name)) for name in names}, through(others))
    # A name such as `email_1` may have gone to a second `email`.
    repeats = {
        name: found.union(*(own.get(stem) or derived.named.get(stem, ()) for stem in stems(name)))
        for name, found in derived.named.items()
    }
    return derived.overridden(repeats).overridden(own)


def covered_inputs(query: Query, column: str, is_hidden: bool) -> Iterator[Origin]:
    """Yield the input columns to which a tag on this output applies as well.

    It applies to what the output copies. A hidden output that is computed from one column, as
    `lower(email)` is, covers that column too. With several, some may be harmless, such as a country
    that decides whether an address is kept.
    """
    origins = _origins(_revealing(query), column)
    known = [o for o in origins if o.flow is Flow.VALUE or o.table == NO_TABLE]
    is_of_one = is_hidden and len({fold(origin.column) for origin in known}) == 1
    for origin in known:
        if origin.column != EVERY_COLUMN and (is_of_one or origin.transform in _COPIES):
            yield origin


def _revealing(query: Query) -> list[Output]:
    return [o if o.reveals is None else replace(o, origins=o.reveals) for o in query.outputs]


def _origins(outputs: list[Output], column: str) -> frozenset[Origin]:
    found = (origins_of(column, outputs, by_star=by_star) for by_star in (False, True))
    return frozenset().union(*filter(None, found))


def _columns(origins: Iterable[Origin]) -> set[tuple[int, str]]:
    return {(origin.table, fold(origin.column)) for origin in origins}


class Fixpoint:
    """A cache of tags that may depend on each other in a circle, as two pipelines' tables can."""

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
        """Return a key's tags. In a circle, compute them again until no tag is added."""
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
