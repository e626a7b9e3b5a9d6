"""Stages a seed's rows as text. DuckDB's strict `read_csv` reads every record or fails."""

import mmap
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from rocky_engine.adapters.interface import Session
from rocky_engine.errors import HIDDEN, ProjectError, WarehouseError
from rocky_engine.model.seed import Seed
from rocky_engine.sql.names import fold, literal
from rocky_engine.strategies.seeds.layout import (
    BLANKS,
    VALUE,
    CsvLayout,
    find_layout,
    padding,
    records,
)

_MAX_COLUMNS, _MAX_LINE_BYTES = 2000, 16_000_000
_TITLE = "if a title stands above the header, put a blank line below it or remove it"


class Sheet(NamedTuple):
    delimiter: str
    fields: dict[str, str]  # each column's name in the header, and its name in `table`
    table: str  # its `rowid` gives the order of the rows
    line: Callable[[int], int | None]  # where the row with that `rowid` starts in the file


@contextmanager
def staged_sheet(
    session: Session, seed: Seed, path: Path, warn: Callable[[str], None]
) -> Iterator[Sheet]:
    """Yield the rows of `path`, a private copy of the file. Use it inside a transaction."""
    layout = find_layout(seed, path)
    header = {f"c{n}": name.strip(f"{BLANKS}\n") for n, name in enumerate(layout.names, 1)}
    if problem := _header_problem(seed, list(header.values())):
        raise ProjectError(problem[0], hint=problem[1], file=seed.file, line=layout.line)
    if layout.has_title:
        warn(f"the header is on line {layout.line}; the text above it is left out")
    rows = _rows_alone(path, layout)
    query = (
        f"FROM read_csv({literal(str(rows))}, auto_detect = false, header = false, "
        f"delim = {literal(layout.delimiter)}, quote = '\"', escape = '\"', new_line = '\\n', "
        f"columns = {dict.fromkeys(header, 'VARCHAR')}, strict_mode = true, "
        f"allow_quoted_nulls = false, hive_partitioning = false, max_line_size = {_MAX_LINE_BYTES},"
        f" buffer_size = {_MAX_LINE_BYTES}) WHERE coalesce({', '.join(header)}) IS NOT NULL"
    )

    def line(rowid: int) -> int | None:
        [(above,)] = session.execute(f"SELECT count(*) FROM {table} WHERE rowid < {rowid}")
        with rows.open(encoding="utf-8") as file:
            return next((n for n, _ in islice(records(file, layout.delimiter), above, None)), None)

    def refuse(condition: str, problem: str, hint: str) -> None:
        [(rowid,)] = session.execute(f"SELECT min(rowid) FROM {table} WHERE {condition}")
        if rowid is not None:
            raise ProjectError(problem, hint=hint, file=seed.file, line=line(rowid))

    with ExitStack() as stack:
        try:
            table = stack.enter_context(session.staged(query)).sql
        except WarehouseError as error:
            raise _unreadable(seed, error.unredacted or error.message, layout) from None
        # A spreadsheet saves columns that were once used. Without name or values, they are none.
        for field in (field for field, name in header.items() if not name):
            unnamed = f"column {field[1:]} has values but no name in the header"
            refuse(f"{field} <> ''", unnamed, f"name it; {_TITLE}")
        fields = {name: field for field, name in header.items() if name}
        if len(fields) > 1:
            is_header = " AND ".join(f"{field} = {literal(name)}" for name, field in fields.items())
            refuse(is_header, "the header is repeated among the rows", "keep only the first")
        yield Sheet(layout.delimiter, fields, table, line)


def _rows_alone(path: Path, layout: CsvLayout) -> Path:
    """A copy with the same lines, blank down to the header, and no blanks around a field.

    This cannot wait until the file is read: `read_csv` does not say which fields had quotes.
    """
    rows, above = path.with_name("rows.csv"), layout.line + "".join(layout.names).count("\n")
    with path.open("rb") as file, rows.open("wb") as copy:
        position = sum(map(len, islice(file, above)))
        copy.write(b"\n" * above)
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
            for match in padding(layout.delimiter).finditer(text, position):
                copy.write(text[position : match.start()] + b"".join(match.groups(b"")))
                position = match.end()
            copy.write(text[position:])
    return rows


def _header_problem(seed: Seed, header: list[str]) -> tuple[str, str] | None:
    """What is wrong with the names, and the way out."""
    if len(header) > _MAX_COLUMNS:
        return f"the header has more than {_MAX_COLUMNS:,} columns", "delete those that are unused"
    if not any(header):
        return "the header names no column", "name each"
    seen = set()
    for name in filter(None, header):
        # A file that lacks its header has a row there.
        shown = HIDDEN if seed.hides(None) else repr(name)
        if "\0" in name:
            return "the file is not UTF-8", "save it as CSV UTF-8"
        if VALUE.fullmatch(name) and fold(name) not in map(fold, seed.settings.column_types):
            hint = f"add a header, or list this name under [column_types] in {seed.sidecar}"
            return f"the header holds {shown}, which looks like a value and not a name", hint
        if fold(name) in seen:
            return f"the header names {shown} twice, letter case aside", "rename one"
        seen.add(fold(name))
    return None


def _unreadable(seed: Seed, complaint: str, layout: CsvLayout) -> ProjectError:
    """DuckDB's message, without its advice on options that a seed does not have."""
    problem = re.split(r"Possible (?:fixes|Solution)", complaint)[0].strip()[:300]
    if seed.hides(None):
        problem = "this row cannot be read"  # DuckDB's message quotes it
    hint = 'close each quote, and write a quote inside a value as ""'
    if found := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", complaint):
        more = "more" if int(found[2]) > int(found[1]) else "fewer"
        problem = f"this row has {more} fields than the header's {found[1]}"
        hint = f"correct the row, with quotes around a value that holds {layout.delimiter!r}, "
        hint += f"or set `delimiter` in {seed.sidecar}; {_TITLE}"
    elif "Maximum line size" in complaint:
        problem = f"this row is longer than {_MAX_LINE_BYTES // 1_000_000} MB, or a quote is open"
    elif "unterminated quote" in complaint or "invalid state" in complaint:
        problem = "a quoted value is not closed, or has text after its closing quote"
    line = re.search(r"CSV Error on Line: (\d+)", complaint)
    return ProjectError(problem, hint=hint, file=seed.file, line=int(line[1]) if line else None)
