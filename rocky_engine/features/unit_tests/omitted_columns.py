"""Fills in the columns that a test's rows leave out, from what DuckDB says against the query."""

import re

from rocky_engine.features.unit_tests.fixture import Fixture
from rocky_engine.sql.analysis import parse
from rocky_engine.sql.names import fold
from rocky_engine.sql.query import TableRef
from rocky_engine.sql.tree import Call, columns_in, walk

# A place in the SQL that reads given rows.
Use = tuple[TableRef, Fixture]

AMBIGUOUS_CALL = re.compile(r'best candidate function for the function call "([^(]+)\(.*"NULL"')

_NO_SUCH_COLUMN = re.compile(r"not found|does not have a column|does not exist on|cannot be refer")
_LIKELY_TYPES = ("DATE", "TIMESTAMP", "INTEGER", "BIGINT", "DOUBLE", "VARCHAR")


def add_omitted_column(message: str, uses: list[Use]) -> bool:
    """A column that no row names is NULL. Of an unknown table, DuckDB says which it lacks."""
    complaint = message.split("Candidate")[0]
    if not _NO_SUCH_COLUMN.search(complaint):
        return False
    names = [fold(name) for name in re.findall(r'"([^"]+)"', complaint)]
    candidates = [
        (written, fixture, name)
        for written, fixture in (reversed(uses) if "right side" in complaint else uses)
        for name in names[-1:]
        if not fixture.complete and name not in map(fold, fixture.columns)
    ]

    def likelihood(candidate: tuple[TableRef, Fixture, str]) -> tuple[bool, bool]:
        written, _, name = candidate
        named = any(mention.column == name for mention in written.mentions)
        return fold(written.alias or written.parts[-1]) in names[:-1], named

    if not candidates:
        return False
    _, fixture, name = max(candidates, key=likelihood)
    fixture.columns[name] = None
    return True


def type_omitted_column(message: str, sql: str, fixtures: list[Fixture]) -> bool:
    """`year(NULL)` fits several functions. The result is NULL with any, so one is picked."""
    call = AMBIGUOUS_CALL.search(message)
    overloads = message.partition("Candidate functions")[2]
    parameters = re.sub(r"-> \w+", "", overloads)
    kind = next((likely for likely in _LIKELY_TYPES if likely in parameters), None)
    if not call or not kind:
        return False
    name = fold(call[1].strip('"'))
    calls = (node for node in walk(parse(sql).root) if isinstance(node, Call) and node.name == name)
    arguments = {column.name for column in columns_in(*calls)}
    for fixture in fixtures:
        for column, known in fixture.columns.items():
            if fold(column) in arguments and not known and not fixture.values(column):
                fixture.columns[column] = kind
                return True
    return False
