"""Prints results. Standard output carries the result alone; all else goes to standard error."""

import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import click

from rocky_engine import api

if TYPE_CHECKING:
    from rocky_engine.cli.invocation import Invocation

D = TypeVar("D", bound="api.Document")

INTERRUPTED = 130  # the exit code after Ctrl-C

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MARKDOWN = re.compile(r"[\\`*\[\]<>|]")
_PIPED_WIDTH = 1000


@dataclass(frozen=True)
class TextTable:
    headers: Sequence[str]
    rows: Sequence[Sequence[object]]


Block = str | TextTable


def escape_controls(text: object) -> str:
    """Return the text with control characters escaped, so that it cannot steer the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], "" if text is None else str(text))


def say(message: str) -> None:
    click.echo(escape_controls(message), err=True)


def warn(*messages: object) -> None:
    for message in messages:
        say(f"warning: {message}")


def duration(milliseconds: int) -> str:
    if abs(milliseconds) < 1000:
        return f"{milliseconds} ms"
    return f"{milliseconds / 1000:.1f} s"


def tally(counts: Mapping[str, int]) -> str:
    """Return the counts that are not zero, as in "2 built, 1 failed"."""
    return ", ".join(f"{count} {what}" for what, count in counts.items() if count)


def dollars(amount: float | None) -> str:
    """Return an amount with enough places that a fraction of a cent does not look free."""
    if amount is None:
        return "-"
    sign, size = "-" if amount < 0 else "", abs(amount)
    if 0 < size < 0.000001:
        return f"{sign}<$0.000001"
    places = 2 if size == 0 or size >= 1 else 3 if size >= 0.01 else 6
    return f"{sign}${size:,.{places}f}"


def show(invocation: "Invocation", document: D, layout: Callable[[D], Iterable[Block]]) -> None:
    if invocation.format == "json":
        click.echo(document.as_text())
        return
    for block in layout(document):
        if invocation.format == "md":
            click.echo(_markdown(block) + "\n")
        elif isinstance(block, str):
            click.echo(escape_controls(block))
        else:
            _print_table(block)


def _print_table(table: TextTable) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table as RichTable
    from rich.text import Text

    if not table.rows:
        return
    drawn = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, header in enumerate(table.headers):
        is_number = all(isinstance(row[index], int | None) for row in table.rows)
        drawn.add_column(header, justify="right" if is_number else "left", overflow="fold")
    for row in table.rows:
        drawn.add_row(*(Text(_cell(value)) for value in row))
    console = Console(width=None if sys.stdout.isatty() else _PIPED_WIDTH)
    with console.capture() as captured:
        console.print(drawn)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def _cell(value: object) -> str:
    """Return a value on one line, because a line break could pass for another row."""
    return f"{value:,}" if isinstance(value, int) else escape_controls(value).replace("\n", "\\n")


def _markdown(block: Block) -> str:
    def escaped(value: object) -> str:
        return _MARKDOWN.sub(r"\\\g<0>", _cell(value)).replace("\n", " ")

    if isinstance(block, str):
        return escaped(block)
    rows = [block.headers, ["---"] * len(block.headers), *block.rows]
    return "\n".join(f"| {' | '.join(map(escaped, row))} |" for row in rows)
