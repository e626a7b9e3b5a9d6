"""Proves that a slice which has gained rows has lost none.

Totals alone cannot show that, since late rows make up for deleted ones. Checksums are sums, though,
so it is enough to find some of today's rows that add up to the earlier totals. Any guess at which
rows those are is safe: a wrong one does not add up.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate, combinations, islice
from math import comb

from rocky_engine.adapters.capabilities import Capability
from rocky_engine.adapters.facts import TypedColumn
from rocky_engine.adapters.interface import Session
from rocky_engine.errors import WarehouseError
from rocky_engine.gate.slices.evidence import MODULUS, InputSlices, Totals, added
from rocky_engine.model.slices import Slice
from rocky_engine.sql.types import POINT_IN_TIME

_SLICE, _PLACE, _ORDER = "rocky_slice__", "rocky_place__", "rocky_order__"
_STORED = ""  # stands for the order in which the rows are stored
_MAX_TIMES = 3  # columns that are tried as the time of a row's arrival
_MAX_SUMS = 1_000_000  # that the search among all rows may try for one input
_MAX_NEW_ROWS = 20  # more of them never take so few


class Growth:
    """One input as the last build saw it and as it is now. `rows` is what follows FROM."""

    def __init__(
        self,
        session: Session,
        rows: str,
        old: InputSlices,
        now: InputSlices,
        columns: Sequence[TypedColumn],
    ) -> None:
        self._session, self._rows, self._now, self._columns = session, rows, now, columns
        self._then, self._totals = old.on(now.scale).slices, now.slices
        self._number = now.scale.number(session.dialect, now.value)
        # A row is still there if the values that were read are, or if what identifies it is.
        self._values = old.read if all(column in columns for column in old.read) else None
        self._is_by_id = bool(now.row_id) and old.row_id == now.row_id
        self._names = now.column_sets[-1 if self._is_by_id else 1] if now.key else []
        self._sets = [self._values or (), self._names]
        self._repeating: set[Slice] = set()  # there, the key identifies no row

    def unproven(
        self, among: Collection[Slice], files: Iterable[tuple[Slice, Totals]] = ()
    ) -> set[Slice]:
        """Return those of the slices that have more rows, and may yet have lost some.

        `files` has the totals of each file in each slice, the oldest file first.
        """
        both = self._then.keys() & self._totals.keys() & {*among}
        slices = {n for n in both if self._totals[n].rows > self._then[n].rows}
        if slices:
            slices -= self._in_oldest_files(files)
        if slices and self._names and not self._is_by_id:
            self._repeating = self._with_repeated_keys(slices)
        for order in self._orders():
            with suppress(WarehouseError):  # the login may not read that column
                slices -= self._in_first_rows(slices, order) if slices else set()
        return slices - self._in_any_rows(self._searchable(slices))

    def _in_oldest_files(self, files: Iterable[tuple[Slice, Totals]]) -> set[Slice]:
        sums: dict[Slice, Totals] = {}
        found = set()
        for number, totals in files:
            sums |= added([(number, sums.get(number, Totals())), (number, totals)])
            then, now = self._then.get(number, Totals()), sums[number]
            if (now.rows, now.checksum % MODULUS) == (then.rows, then.checksum):
                found.add(number)
        return found

    def _with_repeated_keys(self, slices: Collection[Slice]) -> set[Slice]:
        dialect = self._session.dialect
        count, key = dialect.builtin("count"), dialect.quote(self._names[0].name)
        found = self._session.execute(
            f"SELECT {_SLICE} FROM (SELECT {key}, {self._number} AS {_SLICE} "
            f"FROM {self._among(slices)}) AS side "
            f"GROUP BY {_SLICE} HAVING {count}(DISTINCT {key}) < {count}(*)"
        )
        return {self._now.scale.of(number) for (number,) in found}

    def _orders(self) -> Iterator[str]:
        """Yield the orders in which late rows may come last."""
        dialect, now = self._session.dialect, self._now
        if self._session.can(Capability.LOCAL_ENGINE):
            yield _STORED
        times = (c for c in self._columns if POINT_IN_TIME.fullmatch(dialect.canonical(c.type)))
        columns = filter(None, (now.row_id, now.key, *islice(times, _MAX_TIMES)))
        yield from dict.fromkeys(dialect.quote(column.name) for column in columns)

    def _in_first_rows(self, slices: Collection[Slice], order: str) -> set[Slice]:
        """Return the slices whose first rows, in some order, are the earlier ones."""
        numbers = sorted(n for n in slices if n is not None)
        own = _lookup(self._number, {n: n for n in numbers})
        size = _lookup(_SLICE, {n: self._then[n].rows for n in numbers})
        if None in slices:
            own = f"CASE WHEN {self._number} IS NOT NULL THEN {own} END"
            size = f"CASE WHEN {_SLICE} IS NULL THEN {self._then[None].rows} ELSE {size} END"
        rank = f"{self._session.dialect.builtin('row_number')}() OVER"
        own += f" AS {_SLICE}, {f'{rank} ()' if order == _STORED else order} AS {_ORDER}"
        first = (
            f"(SELECT *, {rank} (PARTITION BY {_SLICE} ORDER BY {_ORDER}) AS {_PLACE} "
            f"FROM (SELECT {self._selecting(own)} FROM {self._among(slices)}) AS side"
            f") AS numbered WHERE {_PLACE} <= {size}"
        )
        found = self._session.checksums_by(first, _SLICE, self._sets)
        return {
            number
            for number, sums in found.items()
            if any(sums[place] % MODULUS == total for place, total in self._targets(number))
        }

    def _searchable(self, slices: Collection[Slice]) -> set[Slice]:
        """Return the slices with so few new rows, or so few old ones, that all can be tried."""
        costs = []
        for number in slices:
            rows, earlier = self._totals[number].rows, self._then[number].rows
            if (fewer := min(earlier, rows - earlier)) <= _MAX_NEW_ROWS:
                costs.append((comb(rows, (fewer + 1) // 2), number))
        costs.sort(key=lambda pair: pair[0])
        spent = accumulate(cost for cost, _ in costs)
        return {n for (_, n), sums in zip(costs, spent, strict=True) if sums <= _MAX_SUMS}

    def _in_any_rows(self, slices: Collection[Slice]) -> set[Slice]:
        if not slices:
            return set()
        rank = f"{self._session.dialect.builtin('row_number')}()"
        place = f"{rank} OVER (ORDER BY {self._number} NULLS LAST) AS {_PLACE}"
        numbered = f"(SELECT {self._selecting(place)} FROM {self._among(slices)}) AS numbered"
        found = self._session.checksums_by(numbered, _PLACE, self._sets)
        counts = {n: totals.rows for n, totals in self._totals.items() if n in slices}
        if len(found) != sum(counts.values()):
            return set()  # it has been written since it was counted
        rows, proven = (found[at] for at in sorted(found)), set()
        for number, count in counts.items():
            own, size = [*islice(rows, count)], self._then[number].rows
            if any(
                has_subset([row[at] for row in own], size, total)
                for at, total in self._targets(number)
            ):
                proven.add(number)
        return proven

    def _targets(self, number: Slice) -> Iterator[tuple[int, int]]:
        """Yield each earlier total that would prove a slice whole, with its place in the sums."""
        then = self._then[number]
        if self._names and number not in self._repeating:
            yield 2, then.ids if self._is_by_id else then.identity
        if self._values is not None:
            yield 1, then.checksum

    def _selecting(self, others: str) -> str:
        names = {column.name for columns in self._sets for column in columns}
        return ", ".join([*map(self._session.dialect.quote, sorted(names)), others])

    def _among(self, slices: Collection[Slice]) -> str:
        now = self._now
        return f"{self._rows} WHERE {now.scale.condition(self._session.dialect, now.value, slices)}"


def _lookup(number: str, values: Mapping[int, int]) -> str:
    """Return SQL for the value of the slice that holds a number, as a binary search."""

    def among(slices: Sequence[int]) -> str:
        if len(slices) <= 1:
            return str(values[slices[0]]) if slices else "0"
        half = len(slices) // 2
        before, after = among(slices[:half]), among(slices[half:])
        return f"CASE WHEN {number} < {slices[half]} THEN {before} ELSE {after} END"

    return among(sorted(values))


def has_subset(shares: Sequence[int], size: int, total: int) -> bool:
    """Return whether that many of the shares add up to the total.

    The smaller of that set and the rest is looked for, as two halves that have no row in common.
    """
    size, total = min((size, total), (len(shares) - size, sum(shares) - total))
    places = range(len(shares))
    ends: dict[int, int] = {}  # for each sum of a first half, the least place of its last row
    for half in combinations(places, size // 2):
        subtotal, end = sum(shares[place] for place in half) % MODULUS, max(half, default=-1)
        ends[subtotal] = min(end, ends.get(subtotal, end))
    return any(
        ends.get((total - sum(shares[place] for place in half)) % MODULUS, len(shares)) < half[0]
        for half in combinations(places, size - size // 2)
    )
