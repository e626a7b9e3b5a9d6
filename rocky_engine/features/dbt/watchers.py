"""Notices what dbt does for a node beyond building that node's own table."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from rocky_engine.errors import RockyError
from rocky_engine.sql.dialects import Dialect

_READS = ("SELECT", "WITH", "FROM", "DESCRIBE", "SHOW", "VALUES", "SUMMARIZE", "BEGIN", "(")
_ENDS = ("COMMIT", "ROLLBACK")
_WRITES = ("INSERT", "UPDATE", "DELETE", "MERGE", "INTO", "NEXTVAL", "SETVAL")


class WouldWrite(RockyError):
    """Rendering a node writes, where it was only to be looked at."""


def only_reads(sql: str, dialect: Dialect, *, after_write: bool) -> bool:
    """Return whether each statement of this text is sure to change nothing."""
    harmless = (*_READS, *(() if after_write else _ENDS), ";")
    words = [token.text.upper() for token in dialect.tokenize(sql) if token.kind != "comment"]
    firsts = (word for before, word in zip([";", *words], words, strict=False) if before == ";")
    return all(word in harmless for word in firsts) and not any(w in _WRITES for w in words)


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

    def statement(self, sql: str | None) -> AbstractContextManager[object]:
        if sql is not None and only_reads(sql, self.dialect, after_write=self.has_written):
            self.has_read = True
        elif not (sql and self.own_tables and self.own_tables in sql):
            self.has_written = True
            return self.around_write()
        return nullcontext()

    def custom_macro(self, name: str) -> None:
        """What it sends is judged, so it may be any."""


@dataclass
class Macros:
    """Watches a materialization. What dbt's own macros do is known, and no other's is."""

    be_alone: Callable[[], None]
    custom: str | None = None  # the first that is not dbt's own

    def statement(self, sql: str | None) -> AbstractContextManager[object]:
        return nullcontext()

    def custom_macro(self, name: str) -> None:
        self.be_alone()
        self.custom = self.custom or name
