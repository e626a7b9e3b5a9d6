"""Types each staged column: DuckDB's casts propose, and a type stands if it changes no value."""

import re
from collections.abc import Callable
from typing import NamedTuple

from rocky_engine.adapters.interface import Session
from rocky_engine.errors import HIDDEN, ProjectError, WarehouseError, did_you_mean
from rocky_engine.model.seed import Seed
from rocky_engine.paths import name_key
from rocky_engine.sql.dialects.duckdb import BUILTIN
from rocky_engine.sql.names import literal, quote
from rocky_engine.sql.types import INTEGER
from rocky_engine.strategies.seeds.sheet import Sheet

_REPLACE = f"{BUILTIN}.regexp_replace"
# By decimal mark. A cast would also take `007`, `+4412` and `12E4`, which are codes.
_NUMBER = {
    mark: rf"-?((0|[1-9]\d*)([eE][-+]\d+)?|((0|[1-9]\d*){fraction}|[{mark}]\d+)([eE][-+]?\d+)?"
    rf"|[1-9]\d{{0,2}}([{thousands}]\d{{3}})+({fraction})?)"
    for mark, thousands, fraction in ((".", ",", r"\.\d*"), (",", ".", r",\d+"))
}
_ANY_NUMBER, _BOOLEAN = "|".join(_NUMBER.values()), "(?i)true|false"
_OFFSET = r" ?(Z|UTC|[-+]\d\d(:?\d\d)?)"
_ISO = rf"\d{{4}}-\d\d-\d\d([ T]\d\d?:\d\d(:\d\d(\.\d{{1,6}}0*)?)?({_OFFSET})?)?"
_DAY_AND_MONTH = r"(\d\d?[-/.]\d\d?[-/.]|(?i:\d\d?[-. ]+[a-z]{3,9}|[a-z]{3,9}[-. ]+\d\d?)[-., ]+)"
_DATE = rf"(\d{{4}}([-/]\d\d?[-/]\d\d?|\.\d\d\.\d\d)|{_DAY_AND_MONTH}\d{{4}})(,?[ T].*:.*)?"
_SHORT_YEAR = r"(\d\d?/\d\d?/|\d\d?-[A-Za-z]{3}-)\d\d( .*:.*)?"
# For `strptime`, after each run of punctuation has become a space.
_DAYS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
# What is meant as no text: a mark for a missing value, or a number in groups such as `1 234`.
_NO_TEXT = (
    r"(?i)#.*|n[./]?[ad]\.?|null|none|nil|nan|tb[acd]|unknown|missing|\\N|[\pP\pZ]+"
    r"|-?\d{1,3}([\pZ'\x{2019}]\d{3})+([.,]\d+)?"
)
_CODE = r"[-+]?[\pL\d._-]*\d([\pL\d._-]*[\pL\d])?"
_AMOUNT = r"[-+(\x{2212}]?\p{Sc}?\pZ?-?\d[\d.,'\x{2019}\pZ]*[%\p{Sc}]?[-)]?"


def typed_query(session: Session, seed: Seed, sheet: Sheet, warn: Callable[[str], None]) -> str:
    """The query that gives the seed's table, in the file's order."""
    for name in seed.settings.column_types:
        if name_key(name) not in map(name_key, sheet.fields):
            problem = f"[column_types] in {seed.sidecar} names {name!r}, which is not in the header"
            hint = did_you_mean(name, sheet.fields, f"it has {', '.join(sheet.fields)}")
            raise ProjectError(problem, hint=hint, file=seed.file)
    declared = {name_key(name): kind for name, kind in seed.settings.column_types.items()}
    items = []
    for name in sheet.fields:
        column, kind = _Column(session, seed, sheet, name), declared.get(name_key(name))
        value = column.inferred(warn) if kind is None else column.declared(kind)
        items.append(f"{value} AS {quote(name)}")
    return f"SELECT {', '.join(items)} FROM {sheet.table} AS sheet ORDER BY sheet.rowid"


class _Found(NamedTuple):
    """The values that meet a condition: how many, and the first."""

    total: int
    rowid: int
    text: str


class _Column:
    """A method that returns `str` gives SQL over the staged table."""

    def __init__(self, session: Session, seed: Seed, sheet: Sheet, name: str) -> None:
        self._session, self._seed, self._sheet, self._name = session, seed, sheet, name
        self._text = self._field = f"sheet.{sheet.fields[name]}"
        if nulls := ", ".join(map(literal, seed.settings.null_values)):
            self._text = f"CASE WHEN {self._field} NOT IN ({nulls}) THEN {self._field} END"
        self._value = f"nullif({self._text}, '')"  # only text has an empty value

    def inferred(self, warn: Callable[[str], None]) -> str:
        if not (values := self._find("true")):
            return self._text
        number = self._is(_NUMBER.get(self._seed.settings.decimal_separator or "", _ANY_NUMBER))
        if not self._find(f"NOT {number}"):
            typed, lost = self._number()
            if lost and not self._find(self._is(r"-?\d{19,}")):
                warn(self._as_text(lost, "as a number would change, or equal another value"))
            return self._text if lost else typed
        if self._is_all(self._is(_BOOLEAN), "true or false", values):
            return f"CAST({self._value} AS BOOLEAN)"
        is_date = self._in_utc(f"coalesce({', '.join(self._dates())})") + " IS NOT NULL"
        if self._is_all(is_date, "a real date", values):
            iso, zoned = self._iso(), self._is(f".*:.*{_OFFSET}")
            if self._find(zoned):
                self._refuse(f"NOT {zoned}", "has no offset from UTC, as others do", "add it")
            return self._in_utc(iso) if self._find(self._is(".*:.*")) else f"CAST({iso} AS DATE)"
        if not self._find(f"NOT {self._is(f'{_SHORT_YEAR}|{_NO_TEXT}')}"):
            way_out = 'set `date_format`, such as "%d/%m/%y"'
            self._refuse(self._is(_SHORT_YEAR), "could be a date in any century", way_out)
        # A code among numbers shows that they are all codes.
        if not self._find(f"{self._is(_CODE)} AND NOT {number}"):
            self._is_all(number, "a number", values)
        alike = self._find(self._is(f"{_AMOUNT}|{_DATE}|{_SHORT_YEAR}"))
        is_odd = f"NOT {number} AND NOT {self._is('[+]?[0-9]+')}"
        if alike and 2 * alike.total >= values.total and (odd := self._find(is_odd)):
            odd = self._find(f"{is_odd} AND NOT ({is_date})") or odd
            warn(self._as_text(odd, "is neither a plain number nor a date"))
        return self._text

    def declared(self, kind: str) -> str:
        try:
            [(resolved,)] = self._session.execute(f"SELECT typeof(CAST(NULL AS {kind}))")
        except (WarehouseError, ValueError):
            problem = f"column {self._name!r}: {kind!r} is not a type"
            hint = f"use a DuckDB type, such as TEXT or DECIMAL(9, 2), in {self._seed.sidecar}"
            raise ProjectError(problem, hint=hint, file=self._seed.file) from None
        if resolved == "VARCHAR":
            return f"CAST({self._text} AS {kind})"
        # DuckDB's casts round, drop a time of day and read 01/02/03 as the year 1.
        text, changed, way_out = self._value, "false", "correct it, list it under `null_values`"
        if resolved in ("FLOAT", "DOUBLE"):
            text = self._plain_number()
        elif re.fullmatch(f"{INTEGER.pattern}|BIGNUM|DECIMAL[^[]*", resolved):
            text = self._plain_number()
            changed = _loses_digits(text, kind)
        elif resolved == "DATE" or resolved.startswith("TIMESTAMP"):
            text, way_out = f"coalesce({self._iso()}, {text})", f"{way_out}, set `date_format`"
            changed = rf"regexp_matches({text}, '^\s*\d{{1,3}}\D')"
            if resolved == "DATE":
                changed += f" OR TRY_CAST({text} AS TIMESTAMP) <> TRY_CAST({text} AS DATE)"
            text = self._in_utc(text) if resolved == "TIMESTAMP" else text
        unfit = f"TRY_CAST({text} AS {kind}) IS NULL OR {changed}"
        self._refuse(unfit, f"does not fit {kind}", way_out)
        return f"CAST({text} AS {kind})"

    def _number(self) -> tuple[str, _Found | None]:
        """The values as the first type that keeps their digits, and those that would be lost."""
        plain = self._plain_number()
        kind = "DOUBLE" if self._find(f"regexp_matches({plain}, '[.eE]')") else "BIGINT"
        lost = self._find(_loses_digits(plain, kind))
        if lost and kind == "DOUBLE":
            places = f"max(length({BUILTIN}.split_part({plain}, '.', 2)))"
            [(scale,)] = self._session.execute(f"SELECT {places} FROM {self._sheet.table} AS sheet")
            kind = f"DECIMAL(38, {min(scale, 38)})"
            lost = self._find(_loses_digits(plain, kind))
        number = f"CAST({plain} AS {kind})"
        is_twin = f"{plain} <> min({plain}) OVER (PARTITION BY {number})"
        return number, lost or self._find(is_twin)

    def _plain_number(self) -> str:
        """The values as SQL writes numbers. Raises if the decimal mark would be a guess."""
        mark: str | None = self._seed.settings.decimal_separator
        if not mark:
            point, comma = (not self._find(f"NOT {self._is(_NUMBER[sign])}") for sign in ".,")
            # Spreadsheets use semicolons where the comma is the decimal mark and 1.234 is 1234.
            european = comma and self._sheet.delimiter == ";"
            proof = ".*,.*" if european else r".*(,.*\.|\..*,).*"
            if point == comma or not self._find(self._is(proof)):
                unclear = self._is(".*[.,].*" if european and point else ".*,.*")
                doubt = "could have a decimal comma or a thousands separator"
                way_out = 'set `decimal_separator` to "," or "."'
                self._refuse(f"{unclear} AND {self._is(_ANY_NUMBER)}", doubt, way_out)
                return self._value
            mark = "." if point else ","
        # A value that is written with the other mark must fail a cast, not pass as it is.
        other = "," if mark == "." else "."
        fits = self._is(f"{_NUMBER[mark]}|[^{other}]*")
        return f"CASE WHEN {fits} THEN replace(replace({self._value}, '{other}', ''), ',', '.') END"

    def _dates(self) -> list[str]:
        """The values as a cast reads dates: with the day first, and with the month first."""
        # DuckDB reads an offset only after seconds.
        iso = rf"{_REPLACE}({self._value}, '^([^:]*:\d\d)([^:]|$)', '\1:00\2')"
        dates, orders = f"CASE WHEN {self._is(_ISO)} THEN {iso} END", [["%d %m %Y"], ["%m %d %Y"]]
        if given := self._seed.settings.date_format:
            dates, orders = f"coalesce({_parsed(self._value, given)}, {dates})", [[], []]
        if not self._find(f"{self._is(_DATE)} AND {dates} IS NULL"):
            return [dates, dates]
        spaced = f"{_REPLACE}({self._value}, '[-/., ]+', ' ', 'g')"
        text = f"CASE WHEN {self._is(_DATE)} THEN {spaced} END"
        return [f"coalesce({dates}, {_parsed(text, *_DAYS, *order)})" for order in orders]

    def _iso(self) -> str:
        """The reading that some date requires. Raises if the order would be a guess."""
        by_day, by_month = self._dates()
        only_day = self._find(f"{by_day} IS NOT NULL AND {by_month} IS NULL")
        only_month = self._find(f"{by_month} IS NOT NULL AND {by_day} IS NULL")
        differ = f"{by_day} IS DISTINCT FROM {by_month}"
        if bool(only_day) == bool(only_month) and (unclear := self._find(differ)):
            mark = unclear.text.lstrip("0123456789")[0]
            way_out = 'set `date_format` to "%d/%m/%Y" or "%m/%d/%Y"'.replace("/", mark)
            raise self._error(unclear, "could have the day or the month first", way_out)
        return by_month if only_month else by_day

    def _in_utc(self, iso: str) -> str:
        """A time with an offset becomes UTC, whatever the machine's zone."""
        zoned = f"timezone('UTC', TRY_CAST({iso} AS TIMESTAMPTZ))"
        local = f"TRY_CAST({iso} AS TIMESTAMP)"
        return f"CASE WHEN {self._is(f'.*:.*{_OFFSET}')} THEN {zoned} ELSE {local} END"

    def _is_all(self, fits: str, what: str, values: _Found) -> bool:
        """Raises if a few values would turn the column to text, where 9 comes after 10."""
        if not (strays := self._find(f"NOT ({fits})")):
            return True
        if strays.total < values.total and (
            2 * strays.total < values.total
            or not self._find(f"NOT ({fits}) AND NOT {self._is(f'{_NO_TEXT}|{_DATE}')}")
        ):
            way_out = "correct it, list it under `null_values` if it means NULL"
            raise self._error(strays, f"is not {what}, as other values are", way_out)
        return False

    def _is(self, pattern: str) -> str:
        return f"regexp_full_match({self._value}, {literal(pattern)})"

    def _find(self, condition: str) -> _Found | None:
        """Each distinct value is tried once."""
        [found] = self._session.execute(
            f"SELECT sum(uses), min(first_row), {BUILTIN}.arg_min(value, first_row) FROM ("
            f"SELECT {self._field} AS value, count(*) AS uses, min(rowid) AS first_row, "
            f"{condition} AS is_met FROM {self._sheet.table} AS sheet "
            f"WHERE {self._value} IS NOT NULL GROUP BY {self._field}) WHERE is_met"
        )
        return _Found(*found) if found[0] else None

    def _refuse(self, condition: str, problem: str, way_out: str) -> None:
        if found := self._find(condition):
            raise self._error(found, problem, way_out)

    def _shown(self, text: str) -> str:
        return HIDDEN if self._seed.hides(self._name) else repr(text[:60])

    def _error(self, found: _Found, problem: str, way_out: str) -> ProjectError:
        problem = f"column {self._name!r}: {self._shown(found.text)} {problem}"
        hint = f"{way_out}, or make the column VARCHAR under [column_types] in {self._seed.sidecar}"
        line = self._sheet.line(found.rowid)
        return ProjectError(problem, hint=hint, file=self._seed.file, line=line)

    def _as_text(self, found: _Found, reason: str) -> str:
        return (
            f"column {self._name!r} is loaded as text, because {self._shown(found.text)} on line "
            f"{self._sheet.line(found.rowid)} {reason}; "
            f"give the column a type under [column_types] in {self._seed.sidecar}"
        )


def _parsed(text: str, *days: str) -> str:
    """As ISO text, or NULL. A year before 1000 is left out: %Y reads that of 01/02/24 as 24."""
    formats = ", ".join(literal(day + time) for day in days for time in _TIMES)
    parsed = f"CAST({BUILTIN}.try_strptime({text}, [{formats}]) AS VARCHAR)"
    return f"nullif({_REPLACE}({parsed}, '^0.*', ''), '')"


def _loses_digits(number: str, kind: str) -> str:
    """Whether the cast fails, or its result has other significant digits than the text."""
    before, after = (
        rf"trim({_REPLACE}({text}, '[eE].*|\D', '', 'g'), '0')"
        for text in (number, f"CAST(TRY_CAST({number} AS {kind}) AS VARCHAR)")
    )
    return f"{before} IS DISTINCT FROM {after}"
