"""Takes the evidence on each slice of one model's inputs."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from rocky_engine.adapters.capabilities import Capability
from rocky_engine.adapters.facts import TypedColumn
from rocky_engine.adapters.interface import Session
from rocky_engine.gate.inputs import Inputs
from rocky_engine.gate.observer import Observer
from rocky_engine.gate.slices.evidence import (
    InputSlices,
    Reach,
    Source,
    Totals,
    added,
    barely_grown,
    has_only_grown,
)
from rocky_engine.gate.slices.files import sums_of_files
from rocky_engine.gate.tables import Unfingerprintable
from rocky_engine.hashing import digest
from rocky_engine.model.slices import Scale, Slice
from rocky_engine.sql.names import TableName, fold

MAX_SLICES = 2000  # with more, days become months and then years, and ranges grow tenfold
_PLACE = "rocky_place__"


@dataclass(frozen=True)
class Track:
    """An input, and the key by which its rows are put into slices."""

    source: Source
    reach: Reach
    column: str | None = None
    value: str = ""  # SQL over the input that is in the same slice as the key
    exact: str = ""  # SQL for the key itself
    is_shared: bool = True  # whether other readers' sessions would compute the same from `value`


class SliceObserver:
    def __init__(
        self, observer: Observer, session: Session, inputs: Inputs, private: Collection[TableName]
    ) -> None:
        """What is seen of the `private` tables holds for this session alone, and is not shared."""
        self._observer, self._session, self._inputs = observer, session, inputs
        self._private = private
        self.hides_key = False  # whether the slices would show classified values
        self._columns: dict[Source, tuple[TypedColumn, ...]] = {}

    def columns(self, source: Source) -> tuple[TypedColumn, ...]:
        if source not in self._columns:
            if not isinstance(source, TableName):
                found = self._session.output_columns(f"SELECT * FROM {source.sql}")
            elif source in self._private:
                found = self._session.columns(source)
            else:
                found = self._observer.table(source).columns(self._session)
            self._columns[source] = found
        return self._columns[source]

    def read(self, source: Source) -> list[TypedColumn]:
        """Return the columns that the model reads. Of files, that counts as all."""
        names = self._inputs.tables.get(source) if isinstance(source, TableName) else None
        read = (c for c in self.columns(source) if names is None or fold(c.name) in names)
        return sorted(read, key=lambda column: column.name)

    def name(self, source: Source) -> str:
        if isinstance(source, TableName):
            return self._inputs.parents.get(source) or self._inputs.name_of(source)
        return source.sql

    def rows(self, source: Source) -> str:
        """Return what follows FROM."""
        return self._session.dialect.table(source) if isinstance(source, TableName) else source.sql

    def fitted(self, tracks: Sequence[Track], scale: Scale) -> Scale:
        """Return ranges of integers that are wide enough. Times are coarsened after the scan."""
        if not scale.width:
            return scale
        least, most = map(self._session.dialect.builtin, ("min", "max"))
        ends = [
            end
            for track in tracks
            for end in self._session.execute(
                f"SELECT {least}({track.value}), {most}({track.value}) "
                f"FROM {self.rows(track.source)}"
            )[0]
            if end is not None
        ]
        width = scale.width
        while ends and (max(ends) - min(ends)) // width >= MAX_SLICES // 2:
            width *= 10
        return replace(scale, width=width)

    def observe(
        self, tracks: Sequence[Track], scale: Scale, *, finds_losses: bool = False
    ) -> tuple[Scale, list[InputSlices]]:
        """Return the evidence on these inputs, on this scale or as coarse a one as they need.

        Raises `Unfingerprintable` or `WarehouseError` if it cannot be taken.
        """
        scale = self.fitted(tracks, scale)
        found = [self._observe(track, scale, finds_losses) for track in tracks]
        while len({n for seen in found for n in seen.slices}) > MAX_SLICES:
            if (coarser := scale.coarser()) is None:
                break
            scale, found = coarser, [seen.on(coarser) for seen in found]
        return scale, found

    def expect(self, track: Track, scale: Scale) -> None:
        """Have the table's one scan take this evidence too."""
        if isinstance(track.source, TableName) and track.source not in self._private:
            number = scale.number(self._session.dialect, track.value)
            self._observer.expect_slices(track.source, number, self._inputs.tables[track.source])

    def among(self, track: Track, scale: Scale, where: str) -> dict[Slice, Totals]:
        """Return the totals of only those rows that meet a condition."""
        number = scale.number(self._session.dialect, track.value)
        rows = f"{self.rows(track.source)} WHERE {where}"
        sums = self._session.checksums_by(rows, number, self._column_sets(track, True))
        return added((scale.of(number), Totals(*totals)) for number, totals in sums.items())

    def _observe(self, track: Track, scale: Scale, finds_losses: bool) -> InputSlices:
        session, source = self._session, track.source
        number, sets = (
            scale.number(session.dialect, track.value),
            self._column_sets(track, finds_losses),
        )
        # A server's own checksums are not exact enough for the gate, so they are not shared.
        is_exact = session.can(Capability.CHECKSUMS)
        for column in sets[0] if is_exact else ():
            if not session.can_checksum(column):
                raise Unfingerprintable(f"column {column.name} has the type {column.type}")
        is_shared = is_exact and track.is_shared and source not in self._private
        shared = source if isinstance(source, TableName) and is_shared else None
        sums: Mapping[Slice, Iterable[int]]
        if shared:
            sums = self._observer.table(shared).sums(session, number, sets)
        elif isinstance(source, TableName):
            sums = session.checksums_by(self.rows(source), number, sets)
        elif self._inputs.numbers_files:
            raise Unfingerprintable("a new file changes the file_index of others")
        else:
            is_hidden = self.hides_key or self._observer.salt.hides_slices(number)
            sums = sums_of_files(self._observer.files, session, source, number, sets, is_hidden)
        seen = InputSlices(
            name=self.name(source),
            table=shared.parts if shared else None,
            reach=track.reach,
            column=track.column if finds_losses else None,
            value=track.value,
            scale=scale,
            read=tuple(sets[0]) if finds_losses else (),
            columns=digest([(column.name, column.type) for column in sets[0]])[:16],
        )
        return seen.holding(added((scale.of(n), Totals(*totals)) for n, totals in sums.items()))

    def _column_sets(self, track: Track, finds_losses: bool) -> list[list[TypedColumn]]:
        key = [column for column in self.columns(track.source) if column.name == track.column]
        return [self.read(track.source), *([key] if finds_losses and key else [])]


def oldest(
    session: Session, rows: str, key: TypedColumn | None, known: str | None
) -> tuple[str | None, bool]:
    """Return the least value of the key's column, and whether it has moved past `known`."""
    if key is None:
        return None, False
    dialect = session.dialect
    least = f"{dialect.builtin('min')}({dialect.quote(key.name)})"
    earlier = "NULL" if known is None else dialect.literal(known)
    earlier = dialect.or_null(f"CAST({earlier} AS {key.type})")
    [(text, has_moved)] = session.execute(
        f"SELECT {dialect.as_text(least)}, {least} > {earlier} FROM {rows}"
    )
    return text, bool(has_moved)


def masked_losses(
    session: Session, rows: str, old: InputSlices, now: InputSlices, among: Collection[Slice]
) -> set[Slice]:
    """Return the slices whose count hides that rows have gone, because a few more have come."""
    dialect, scale, then = session.dialect, now.scale, old.on(now.scale).slices
    slices = barely_grown(then, {n: totals for n, totals in now.slices.items() if n in among})
    if not (slices and now.key and old.columns == now.columns):
        return set()
    order = f"ORDER BY {scale.number(dialect, now.value)} NULLS LAST"
    numbered = (
        f"(SELECT {dialect.quote(now.key.name)}, {dialect.builtin('row_number')}() OVER ({order}) "
        f"AS {_PLACE} FROM {rows} WHERE {scale.condition(dialect, now.value, slices)}) AS numbered"
    )
    found = session.checksums_by(numbered, _PLACE, [[now.key]])
    counts = {n: totals.rows for n, totals in now.slices.items() if n in slices}
    if len(found) != sum(counts.values()):
        return set()  # it has been written since it was counted
    shares = (found[place][1] for place in sorted(found))
    return {n for n, size in counts.items() if not has_only_grown(then[n], [*islice(shares, size)])}
