"""Notices what dbt does for a node beyond building that node's own table."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import pairwise

from rocky_engine.errors import RockyError, SqlError
from rocky_engine.sql.dialects import Dialect

_READS = ("SELECT", "WITH", "FROM", "DESCRIBE", "SHOW", "VALUES", "SUMMARIZE", "PIVOT", "UNPIVOT")
_ENDS = ("COMMIT", "ROLLBACK")
_WRITES = ("INSERT", "UPDATE", "DELETE", "MERGE", "COPY")
_MAY_BE_MORE = re.compile(rf";|\b({'|'.join(_WRITES)})\b", re.IGNORECASE)


class WouldWrite(RockyError):
    """Rendering a node writes, where it was only to be looked at."""


def is_more_than_a_query(sql: str, dialect: Dialect) -> bool:
    """Return whether a node's SQL ends dbt's statement, or has a CTE that writes."""
    words = _words(sql, dialect) if _MAY_BE_MORE.search(sql) else []
    return ";" in words or _has_inner_write(words)


def _words(sql: str, dialect: Dialect) -> list[str]:
    try:
        return [token.text.upper() for token in dialect.tokenize(sql) if token.kind != "comment"]
    except SqlError:
        return [";", "?"]  # some statement that we do not know


def _has_inner_write(words: list[str]) -> bool:
    """A column may have the name of such a statement, but then an operator or a comma follows."""
    return any(
        before in ("(", ")") and word in _WRITES and (after[0].isalpha() or after[0] in '_"(')
        for before, word, after in zip(words, words[1:], words[2:], strict=False)
    )


def refuse_write() -> AbstractContextManager[object]:
    raise WouldWrite("rendering it writes to the warehouse")


@dataclass
class Statements:
    """Watches the user's Jinja, whose macros may send any statement."""

    dialect: Dialect
    around_write: Callable[[], AbstractContextManager[object]]
    own_tables: str | None = None  # a statement with this text in it is dbt's own scratch work
    has_read: bool = False
    has_written: bool = False
    has_begun: bool = False  # a transaction, which sees no later write of another node

    def statement(self, sql: str | None) -> AbstractContextManager[object]:
        if sql is not None and self._only_reads(_words(sql, self.dialect)):
            self.has_read = True
        elif not (sql and self.own_tables and self.own_tables in sql):
            self.has_written = True
            return self.around_write()
        return nullcontext()

    def custom_macro(self, name: str) -> None:
        """What it sends is judged, so it may be any."""

    def of_rendering(self) -> "Statements":
        return self

    def _only_reads(self, words: list[str]) -> bool:
        """Return whether each of these statements is sure to change nothing."""
        firsts = {word for before, word in pairwise([";", *words]) if before == ";"}
        self.has_begun |= not firsts.isdisjoint(("BEGIN", "START"))
        harmless = {*_READS, *(() if self.has_written else _ENDS), "BEGIN", "(", ";"}
        has_effect = any(word in ("INTO", "NEXTVAL", "SETVAL") for word in words)
        return firsts <= harmless and not (has_effect or _has_inner_write(words))


@dataclass
class Macros:
    """Watches a materialization. What dbt's own macros do is known, and no other's is."""

    dialect: Dialect
    be_alone: Callable[[], None]
    custom: str | None = None  # the first that is not dbt's own

    def statement(self, sql: str | None) -> AbstractContextManager[object]:
        return nullcontext()

    def custom_macro(self, name: str) -> None:
        self.be_alone()
        self.custom = self.custom or name

    def of_rendering(self) -> Statements:
        def around_write() -> AbstractContextManager[object]:
            self.be_alone()
            return nullcontext()

        return Statements(self.dialect, around_write)
