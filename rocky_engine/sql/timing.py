"""How the rows of a query's result depend on the times of the rows that it reads.

A filter on the input gives the same rows as one on the output only where no row of the result is
made from input rows on both sides of it. This reads the tokens, which every dialect has, and is
cautious: a construct that it cannot place counts as one that combines rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, takewhile

from rocky_engine.sql.dialects import Dialect
from rocky_engine.sql.functions import AGGREGATES
from rocky_engine.sql.names import fold
from rocky_engine.sql.placeholders import END_DATE, START_DATE
from rocky_engine.sql.query import Origin, Query
from rocky_engine.sql.scope import origins_of

_BOUND = "__rocky_incremental_bound__"
_CLAUSES = {"select", "from", "on", "where", "group", "having", "qualify", "order"}
_CHOOSES_ROWS = {"where", "qualify"}
_PICKS_ROWS = {"limit", "fetch", "top", "except", "intersect", "minus", "recursive", "asof"}
_RANKS = {"row_number", "rank", "dense_rank"}
_IS_FIRST = (["=", "1"], ["==", "1"], ["<=", "1"], ["<", "2"])
_LOOKS_AHEAD = {"lead", "ntile", "percent_rank", "cume_dist", "last_value", "following"}
_CAST_WORDS = {"(", ")", "::", "cast", "as", "date", "timestamp"}
_CALL_SUFFIXES = {"filter", "ignore", "respect", "nulls"}
_MAKES_ROWS = {"range", "generate_series", "sequence", "unnest", "explode", "flatten", "values"}
_CLOCKS = {
    *("now", "today", "getdate", "sysdate", "localtimestamp", "get_current_timestamp"),
    *("current_date", "current_datetime", "current_timestamp", "current_localtimestamp"),
}


@dataclass(frozen=True)
class Timing:
    """Facts about one time column of a result. "The filter" is `@incremental_filter`."""

    made_from: set[str]  # the input columns that give each row its time, without an aggregate
    is_copied: bool  # it is an input column, unchanged
    is_aggregated: bool  # as in max(ts)
    is_maximum: bool
    is_minimum: bool
    is_load_time: bool  # it comes from the clock or is a constant
    follows_filter: bool  # it is made from the filter's column alone
    has_groups: bool  # rows are grouped somewhere in the query
    is_group_key: bool  # it may be, also in a subquery before the filter
    groups_filtered_rows: bool
    filter_commutes: bool  # the filter leaves rows out of the result, and changes none
    changes_older_rows: bool  # a new input row can change a row of the result with an older time
    drops_older_rows: bool  # it can also take such a row out of the result
    splits_by_time: bool  # the result for a span of time is that of its parts together


def timing(query: Query, dialect: Dialect, column: str, filter_column: str | None = None) -> Timing:
    words = _Words(query, dialect)
    *qualifier, filtered = fold(filter_column or column).split(".")
    column = fold(column)
    origins = origins_of(column, query.outputs, by_star=False)
    origins = origins or origins_of(column, query.outputs, by_star=True) or frozenset()
    transforms = {origin.transform for origin in origins}
    transforms |= {each.transform for each in query.outputs if fold(each.name or "") == column}
    aggregates = {each for each in transforms if each.startswith("aggregation")}
    is_copied = transforms <= {"direct"}

    # The tables that a qualified filter column may belong to.
    named = {n for n, table in enumerate(query.tables) if fold(table.alias) in qualifier}
    named = named or set(range(len(query.tables)))
    same_table = all(origin.table in named for origin in origins)
    sources = {fold(origin.column) for origin in origins}
    same_name = sources == {filtered}

    is_constant = not (origins or query.files or is_copied or _MAKES_ROWS.intersection(words.words))
    has_groups = not {"group", "pivot"}.isdisjoint(words.words)
    groups = words.has({"group", "pivot"}, words.downstream) or bool(aggregates and not has_groups)
    # With `OR`, the filter also picks rows for reasons that their time does not show.
    is_alone = is_copied or not words.has(
        {"or"}, [m for n in words.filters for m in (n - 4, n + 2)]
    )
    follows_filter = is_alone and same_table and (same_name or filtered == column)
    times = {column, filtered} if follows_filter or not words.filters else {filtered}
    windows = [each for each in words.windows() if times.isdisjoint(each.partition)]
    reads_twice, picks_rows = words.reads_a_cte_twice(), words.picks_rows()
    # `coalesce(ts, now())` is an input's time. DuckDB takes `current_date` for a column.
    is_load_time = is_constant or (words.reads_clock(column) and sources <= _CLOCKS)
    commutes = (
        not (groups or reads_twice or picks_rows)
        and all(w.deduplicates and w.order[:2] == [filtered, "desc"] for w in windows)
        and words.filters_the_tables_of(origins)
    )
    ahead = [w for w in windows if not (w.deduplicates or w.looks_only_back(times))]
    joins_totals = (groups and words.reads_a_table_twice()) or (
        reads_twice and (groups or words.calls_an_aggregate())
    )
    return Timing(
        made_from=set() if aggregates else sources,
        is_copied=is_copied,
        is_aggregated=bool(aggregates),
        is_maximum=aggregates == {"aggregation: max"},
        is_minimum=bool(aggregates) and aggregates <= {"aggregation: min", "aggregation: first"},
        is_load_time=is_load_time,
        follows_filter=follows_filter,
        has_groups=has_groups or groups,
        is_group_key=not aggregates and words.groups_by({column, *sources}),
        groups_filtered_rows=groups and bool(words.filters),
        filter_commutes=commutes and (same_name or filtered != column),
        changes_older_rows=bool(words.filters and (ahead or (joins_totals and is_copied))),
        drops_older_rows=any(window.test for window in ahead),
        splits_by_time=not (aggregates or is_load_time or windows or picks_rows or reads_twice)
        and words.bounds_only({column, *sources}),
    )


@dataclass(frozen=True)
class _Window:
    function: str
    partition: list[str]
    order: list[str]  # the words after ORDER BY, with the frame
    test: list[str]  # the words around its value where it chooses rows: two on each side

    @property
    def deduplicates(self) -> bool:
        """Whether it ranks rows, and the query keeps only the first."""
        keeps_first = self.test[2:] in _IS_FIRST or self.test[:2] == ["1", "="]
        return self.function in _RANKS and keeps_first

    def looks_only_back(self, times: set[str]) -> bool:
        first, direction, *_ = [*self.order, "", ""]
        looks_ahead = _LOOKS_AHEAD.intersection([self.function, *self.order])
        return first in times and direction != "desc" and not looks_ahead


class _Words:
    """A query's folded words and signs, without comments, quotes and the qualifiers of names."""

    def __init__(self, query: Query, dialect: Dialect) -> None:
        self._query = query
        self.words: list[str] = []
        self._offsets: list[int] = []
        for token in dialect.tokenize(query.text):
            if token.kind == "comment":
                continue
            if self.words[-1:] == ["."]:
                del self.words[-2:], self._offsets[-2:]
            # Some tokenizers give GROUP BY as one token.
            parts = [token.text.strip('"`')] if token.is_quoted else token.text.split()
            self.words += map(fold, parts)
            self._offsets += [token.start] * len(parts)
        self._brackets = self._match_brackets()
        self._subqueries = [
            inside
            for inside in self._brackets.values()
            if inside and self.words[inside.start] in ("select", "from", "with")
        ]
        self.filters = [n for n, word in enumerate(self.words) if word == _BOUND]
        # A subquery that ends before the first filter cannot read the rows that it lets through.
        self._first = self.filters[0] if self.filters else 0
        before = {n for inside in self._subqueries if inside.stop < self._first for n in inside}
        self.downstream = [n for n in range(len(self.words)) if n not in before]

    def _match_brackets(self) -> dict[int, range]:
        """The positions inside each pair, by that of its opening bracket."""
        found, opened = {}, []
        for position, word in enumerate(self.words):
            if word == "(":
                opened.append(position)
            elif word == ")" and opened:
                start = opened.pop()
                found[start] = range(start + 1, position)
        return found

    def has(self, words: set[str], positions: range | list[int]) -> bool:
        return any(self.words[n] in words for n in positions if n < len(self.words))

    def picks_rows(self) -> bool:
        """Whether the rows that the query keeps depend on which other rows there are."""
        pairs = pairwise(self.words[position] for position in self.downstream)
        # `* EXCEPT (column)` leaves out columns.
        return any(
            (word in _PICKS_ROWS and before != "*") or (before, word) == ("distinct", "on")
            for before, word in pairs
        )

    def reads_a_cte_twice(self) -> bool:
        names = (
            self.words[inside.start - 3]
            for inside in self._subqueries
            if inside.stop >= self._first and self.words[inside.start - 2] == "as"
        )
        read = [
            word
            for n, (before, word) in enumerate(pairwise(self.words))
            if before in ("from", "join", ",") and self.words[n + 2 : n + 4] != ["as", "("]
        ]
        return any(read.count(name) > 1 for name in names)

    def groups_by(self, names: set[str]) -> bool:
        """Whether a SELECT that groups has one of these names among its outputs."""
        groups = (n for n, pair in enumerate(pairwise(self.words)) if pair == ("group", "by"))
        pivots = [inside for n, inside in self._brackets.items() if self.words[n - 1] == "pivot"]
        for group in (n for n in groups if not any(n in inside for inside in pivots)):
            own = takewhile(lambda n: self.words[n] != "select", self._back(group))
            if any(self.words[n] in names and self._clause(n) == "select" for n in own):
                return True
        return False

    def reads_a_table_twice(self) -> bool:
        names = [tuple(map(fold, table.parts)) for table in self._query.tables]
        return len(set(names)) < len(names)

    def calls_an_aggregate(self) -> bool:
        pairs = pairwise(self.words[position] for position in self.downstream)
        return any(word in AGGREGATES and after == "(" for word, after in pairs)

    def filters_the_tables_of(self, origins: frozenset[Origin]) -> bool:
        """Whether each filter is in a WHERE clause over the tables that the time comes from."""
        if any(self._clause(position) != "where" for position in self.filters):
            return False
        blocks = {self._block(self._offsets[position]) for position in self.filters}
        tables = self._query.tables
        return (
            len(tables) + len(self._query.files) == 1
            or blocks == {None}
            or blocks == {self._block(tables[origin.table].span.start) for origin in origins}
        )

    def bounds_only(self, times: set[str]) -> bool:
        """Whether the query uses an interval's bounds only to choose rows by one of these columns.

        That is `time >= @start_date` and `time < @end_date`, once for each branch of a union.
        """
        casts = _CAST_WORDS - times
        words = [word for word in self.words if word not in casts]
        for bound, operator in ((START_DATE, ">="), (END_DATE, "<")):
            uses = [words[n - 2 : n] for n, word in enumerate(words) if word == bound]
            is_plain = all(use in ([time, operator] for time in times) for use in uses)
            if not is_plain or len(uses) > 1 + words.count("union"):
                return False
        return True

    def reads_clock(self, column: str) -> bool:
        """Whether an item of a select list with this name asks for the time."""
        ends = (n for n, pair in enumerate(pairwise(self.words)) if pair == ("as", column))
        for end in ends:
            start = next((n for n in self._back(end) if self.words[n] in (",", "select")), 0)
            if self.has(_CLOCKS, range(start, end)):
                return True
        return False

    def windows(self) -> Iterator[_Window]:
        for over in (n for n in self.downstream if self.words[n] == "over"):
            inside = self._brackets.get(over + 1)
            end = inside.stop + 1 if inside is not None else over + 2
            if inside is None:
                named = [self.words[over + 1], "as"]
                defined = (r for n, r in self._brackets.items() if self.words[n - 2 : n] == named)
                inside = next(defined, range(0))
            spec = [self.words[position] for position in inside]
            cut = spec.index("order") if "order" in spec else len(spec)
            # Only plain columns: a function of the time may put many times together.
            partition = [] if "(" in spec[:cut] else " ".join(spec[2:cut]).split(" , ")
            before = (n for n in self._back(over) if self.words[n] not in _CALL_SUFFIXES)
            start = next(before, over)
            yield _Window(self.words[start], partition, spec[cut + 2 :], self._test(start, end))

    def _test(self, start: int, end: int) -> list[str]:
        """The words around the window at these positions, or its alias, where rows are chosen."""
        if self._clause(start) == "qualify":
            return self.words[start - 2 : start] + self.words[end : end + 2]
        alias = next((word for word in self.words[end : end + 2] if word != "as"), "")
        for n, word in enumerate(self.words[end:], end):
            if word == alias and alias.isidentifier() and self._clause(n) in _CHOOSES_ROWS:
                return self.words[n - 2 : n] + self.words[n + 1 : n + 3]
        return []

    def _back(self, position: int) -> Iterator[int]:
        """The positions before this one, nearest first, but for those in closed brackets."""
        depth = 0
        for earlier in reversed(range(position)):
            word = self.words[earlier]
            depth = max(0, depth + (word == ")") - (word == "("))
            if depth == 0 and word != "(":
                yield earlier

    def _clause(self, position: int) -> str:
        return next((self.words[n] for n in self._back(position) if self.words[n] in _CLAUSES), "")

    def _block(self, offset: int) -> range | None:
        """The innermost subquery around a place in the text."""
        around = (
            inside
            for inside in self._subqueries
            if self._offsets[inside.start] <= offset < self._offsets[inside.stop]
        )
        return min(around, key=len, default=None)
