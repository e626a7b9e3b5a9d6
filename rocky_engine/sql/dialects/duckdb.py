"""DuckDB's SQL, read by DuckDB's own parser."""

from collections.abc import Iterable, Iterator, Sequence

from rocky_engine.sql import analysis, tokens
from rocky_engine.sql.dialects.base import Dialect
from rocky_engine.sql.query import Query
from rocky_engine.sql.tokens import Token
from rocky_engine.sql.types import ZONED

# A user's macro takes the place of a built-in function of its name, unless that is qualified.
BUILTIN = "system.main"
_HAS_OFFSET = r":\d\d(\.\d+)? ?[+-]\d\d"


class DuckDB(Dialect):
    name = "duckdb"
    has_dotted_nextval = False

    def normalized(self, sql: str) -> str:
        return tokens.with_plain_spaces(sql)

    def tokenize(self, sql: str) -> list[Token]:
        return tokens.tokenize(sql)

    def analyze(self, sql: str) -> Query:
        return analysis.analyze(sql)

    def analyze_all(self, texts: Iterable[str]) -> Iterator[tuple[str, Query]]:
        return analysis.analyze_all(texts)

    def canonical(self, type_name: str) -> str:
        return type_name

    def builtin(self, function: str) -> str:
        return f"{BUILTIN}.{function}"

    def in_utc(self, value: str, type_name: str) -> str:
        at_utc = f"{self.builtin('timezone')}('UTC', CAST({value} AS TIMESTAMPTZ))"
        if ZONED.fullmatch(type_name):
            return at_utc
        if type_name == "VARCHAR":
            # A cast to TIMESTAMP would drop an offset without applying it.
            plain = super().in_utc(value, type_name)
            return f"CASE WHEN {self.matches(value, _HAS_OFFSET)} THEN {at_utc} ELSE {plain} END"
        return super().in_utc(value, type_name)

    def now(self) -> str:
        return "now()"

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
