"""DuckDB's SQL, read by DuckDB's own parser."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from rocky_engine.sql import analysis, tokens
from rocky_engine.sql.dialects.base import Dialect
from rocky_engine.sql.query import Query
from rocky_engine.sql.tokens import Token
from rocky_engine.sql.tree import Tree
from rocky_engine.sql.types import ZONED

# A user's macro takes the place of a built-in function of its name, unless that is qualified.
BUILTIN = "system.main"
_HAS_OFFSET = r":\d\d(\.\d+)? ?[+-]\d\d"


class DuckDB(Dialect):
    name = "duckdb"
    has_dotted_nextval = False
    has_file_paths = True

    def normalized(self, sql: str) -> str:
        return tokens.with_plain_spaces(sql)

    def tokenize(self, sql: str) -> list[Token]:
        return tokens.tokenize(sql)

    def parse(self, sql: str) -> Tree:
        return analysis.parse(sql)

    def analyze_all(self, texts: Iterable[str]) -> Iterator[tuple[str, Query]]:
        return analysis.analyze_all(texts)

    def canonical(self, type_name: str) -> str:
        return type_name

    def builtin(self, function: str) -> str:
        return f"{BUILTIN}.{function}"

    def moment(self, at: datetime, type_name: str = "") -> str:
        if ZONED.fullmatch(type_name):
            return f"CAST('{at}+00:00' AS {type_name})"
        return super().moment(at)

    def zone_session(self, zone: str) -> tuple[str, str] | None:
        return f"SET SESSION TimeZone = {self.literal(zone)}", "RESET SESSION TimeZone"

    def in_utc(self, value: str) -> str:
        # A cast to TIMESTAMP would keep the session's wall clock, or drop the offset in a text.
        has_offset = self.matches(self.as_text(value), _HAS_OFFSET)
        at_utc = f"{self.builtin('timezone')}('UTC', CAST({value} AS TIMESTAMPTZ))"
        return f"CASE WHEN {has_offset} THEN {at_utc} ELSE {super().in_utc(value)} END"

    def now(self) -> str:
        return "now()"

    def or_null(self, value: str) -> str:
        return f"TRY({value})"

    def quotient(self, number: str, divisor: int) -> str:
        return f"({number} // {divisor})"

    def microseconds_since_1970(self, time: str) -> str:
        return f"{self.builtin('epoch_us')}({time})"

    def type_of(self, value: str, declared: str) -> str:
        return f"{self.builtin('typeof')}({value})"

    def row_as_text(self, values: Sequence[str]) -> str:
        return self.as_text(f"row({', '.join(values)})")

    def matches(self, text: str, pattern: str) -> str:
        return f"regexp_matches({text}, {self.literal(pattern)})"

    def is_number_among(self, value: str, numbers: str) -> str:
        is_fraction = self.matches(f"typeof({value})", "^(DECIMAL|DOUBLE|FLOAT)")
        return f"{is_fraction} AND TRY_CAST({value} AS DOUBLE) IN ({numbers})"


DIALECT = DuckDB()
