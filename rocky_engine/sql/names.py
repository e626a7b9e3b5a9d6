"""Identifiers and literals. All quoting happens here."""

import re
import string
from dataclasses import dataclass, field

IDENTIFIER = re.compile(r"[A-Za-z0-9_]+")

_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


def fold(name: str) -> str:
    """The form in which names compare equal. DuckDB ignores the case of ASCII letters only."""
    return name.lower() if name.isascii() else name.translate(_ASCII_LOWER)


def quote(*parts: str) -> str:
    """A dotted name with every part quoted."""
    return ".".join(['"' + part.replace('"', '""') + '"' for part in parts])


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


@dataclass(frozen=True, order=True)
class TableName:
    """A fully qualified table or view. Keeps its spelling, compares without case."""

    catalog: str = field(compare=False)
    schema: str = field(compare=False)
    table: str = field(compare=False)
    key: tuple[str, str, str] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", (fold(self.catalog), fold(self.schema), fold(self.table)))

    def __hash__(self) -> int:
        return hash(self.key)

    @property
    def parts(self) -> tuple[str, str, str]:
        return (self.catalog, self.schema, self.table)

    @property
    def sql(self) -> str:
        return quote(*self.parts)

    @property
    def short(self) -> str:
        return f"{self.schema}.{self.table}"

    def __str__(self) -> str:
        return ".".join(self.parts)


@dataclass(frozen=True)
class Namespace:
    """Where the warehouse looks for a name that is not fully qualified."""

    catalog: str
    schema: str
    catalogs: frozenset[str]  # folded names of every catalog that a query can name

    def candidates(self, parts: tuple[str, ...]) -> tuple[TableName, ...]:
        """The tables that a written name can mean, the likeliest first."""
        match parts:
            case (table,):
                return (TableName(self.catalog, self.schema, table),)
            case (first, table):
                in_schema = TableName(self.catalog, first, table)
                if fold(first) in self.catalogs:
                    return (TableName(first, self.schema, table), in_schema)
                return (in_schema,)
            case _:
                return (TableName(parts[0], ".".join(parts[1:-1]), parts[-1]),)
