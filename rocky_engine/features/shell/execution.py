"""Runs one statement or dot command, or a whole script, and reports its rows."""

import math
from collections.abc import Callable

from rocky_engine.adapters.capabilities import Capability
from rocky_engine.adapters.interface import Console, TextRows
from rocky_engine.adapters.interruption import stop_on_ctrl_c
from rocky_engine.documents import Document, Value
from rocky_engine.errors import RockyError, SqlError, did_you_mean
from rocky_engine.features.shell.statements import ShellStatement, StatementBuffer
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.sql.names import literal
from rocky_engine.sql.types import INTEGER, NUMBER

_COMMANDS = {
    ".tables": "List the tables and views",
    ".schema": "List the columns of one: .schema raw.orders",
    ".help": "List these commands",
    ".quit": "Leave, as do .exit and Ctrl-D",
}

Cell = bool | int | float | str | None


class ResultColumn(Value):
    name: str
    type: str

    @property
    def is_number(self) -> bool:
        return bool(NUMBER.fullmatch(self.type))


class StatementResult(Value):
    statement: str
    columns: tuple[ResultColumn, ...] = ()  # none for a statement that returns no rows
    rows: tuple[tuple[Cell, ...], ...] = ()
    truncated: bool | None = None

    @classmethod
    def of(cls, statement: str, found: TextRows | None, limit: int | None) -> "StatementResult":
        if found is None:
            return cls(statement=statement)
        pairs = zip(found.names, found.types, strict=True)
        return cls(
            statement=statement,
            columns=tuple(ResultColumn(name=name, type=kind) for name, kind in pairs),
            rows=tuple(tuple(map(_cell, row, found.types)) for row in found.rows[:limit]),
            truncated=(limit is not None and len(found.rows) > limit) or None,
        )


class ShellResult(Document):
    command: str = "shell"
    results: tuple[StatementResult, ...]
    error: str | None = None
    interrupted: bool | None = None


def _cell(text: str | None, kind: str) -> Cell:
    """Text, unless JSON has a form that loses nothing."""
    if text is None:
        return None
    if kind == "BOOLEAN":
        return text == "true"
    if kind in ("FLOAT", "DOUBLE") and math.isfinite(float(text)):
        return float(text)
    return int(text) if INTEGER.fullmatch(kind) else text


def require_shell(pipeline: Pipeline) -> None:
    """A server has a client of its own."""
    pipeline.adapter.require(Capability.LOCAL_ENGINE, "`rocky shell`")


def is_quit(statement: ShellStatement) -> bool:
    return statement.text.rstrip("; ") in (".quit", ".exit")


def execute(
    console: Console, statement: ShellStatement, limit: int | None = None
) -> StatementResult:
    """Leaves the console holding the lock. Ctrl-C stops the query, and is then raised."""
    sql = _command_sql(console, statement.text) if statement.is_command else statement.text
    console.hold()
    # One row more than the limit shows whether any was left out.
    found = stop_on_ctrl_c(lambda: console.run(sql, limit and limit + 1), console.interrupt)
    return StatementResult.of(statement.text, found, limit)


def run_script(pipeline: Pipeline, script: str, notify: Callable[[str], None]) -> ShellResult:
    """Run statements until one fails, holding the lock from the first to the last."""
    buffer = StatementBuffer()
    statements = [statement for line in script.split("\n") for statement in buffer.add(line)]
    results: list[StatementResult] = []
    error, interrupted = None, None
    with pipeline.adapter.console(notify) as console:
        for statement in statements + buffer.finish():
            if is_quit(statement):
                break
            try:
                results.append(execute(console, statement))
            except RockyError as problem:
                error = f"line {statement.line}: {problem}"
                break
            except KeyboardInterrupt:
                error, interrupted = f"line {statement.line}: interrupted", True
                break
        if not error and console.in_transaction():
            unfinished = "the input ended inside a transaction, which was rolled back"
            error = str(SqlError(unfinished, hint="end it with COMMIT;"))
    return ShellResult(results=tuple(results), error=error, interrupted=interrupted)


def _command_sql(console: Console, text: str) -> str:
    match text.rstrip("; ").split(maxsplit=1):
        case [".tables"]:
            return console.list_tables
        case [".schema", name]:
            return console.describe(name)
        case [".help"]:
            rows = ", ".join(f"({literal(c)}, {literal(does)})" for c, does in _COMMANDS.items())
            return f"FROM (VALUES {rows}) AS help(command, does)"
        case [".schema"]:
            raise SqlError(".schema needs a table", hint="write, for example, .schema raw.orders")
        case [name, *_] if name in _COMMANDS:
            raise SqlError(f"{name} takes no argument", hint="write it alone on its line")
        case words:
            hint = did_you_mean(words[0], _COMMANDS, f"the commands are {', '.join(_COMMANDS)}")
            raise SqlError(f"unknown command {words[0]}", hint=hint)
