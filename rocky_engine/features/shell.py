"""`rocky shell`: runs a user's own SQL on the warehouse, typed at a prompt or piped."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from rocky_engine.adapters.capabilities import Capability
from rocky_engine.adapters.interface import Console
from rocky_engine.adapters.interruption import stop_on_ctrl_c
from rocky_engine.documents import Document, Value
from rocky_engine.errors import RockyError, SqlError, did_you_mean
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.sql.names import literal
from rocky_engine.sql.tokens import Token, tokenize
from rocky_engine.sql.types import INTEGER, NUMBER

ROW_LIMIT = 1000  # at the prompt

_COMMANDS = {
    ".tables": "List the tables and views",
    ".schema": "List the columns of one: .schema raw.orders",
    ".help": "List these commands",
    ".quit": "Leave, as do .exit and Ctrl-D",
}

Cell = bool | int | float | str | None


@dataclass(frozen=True)
class ShellStatement:
    text: str
    line: int

    @property
    def is_command(self) -> bool:
        return self.text.startswith(".")

    @property
    def is_quit(self) -> bool:
        return self.text.rstrip("; ") in (".quit", ".exit")


class StatementBuffer:
    """Gathers lines into statements and dot commands."""

    def __init__(self) -> None:
        self._text = ""
        self._lines_read = 0

    @property
    def is_empty(self) -> bool:
        """Whether no statement has begun. Comments do not begin one."""
        if not self._text.strip():
            return True
        # A word after the text is a token of its own only if every comment and quote is closed.
        code = [token for token in tokenize(f"{self._text}x") if token.kind != "comment"]
        return [token.text for token in code] == ["x"]

    def clear(self) -> None:
        self._text = ""

    def add(self, line: str) -> list[ShellStatement]:
        """Return the statements that this line completes."""
        self._lines_read += 1
        if line.lstrip().startswith(".") and self.is_empty:
            self.clear()
            return [ShellStatement(line.strip(), self._lines_read)]
        self._text += line + "\n"
        return self._split() if ";" in line else []

    def finish(self) -> list[ShellStatement]:
        """Return what is left, as the last statement of a script needs no semicolon."""
        if self.is_empty:
            return []
        return [self._statement(0, len(self._text.encode()), tokenize(self._text))]

    def _split(self) -> list[ShellStatement]:
        statements, start = [], 0
        tokens: list[Token] = []
        for token in tokenize(self._text):
            if token.kind != "operator" or not token.text.startswith(";"):
                tokens.append(token)
                continue
            if any(token.kind != "comment" for token in tokens):
                statements.append(self._statement(start, token.start, tokens))
            start, tokens = token.start + 1, []
        self._text = self._text.encode()[start:].decode()
        return statements

    def _statement(self, start: int, end: int, tokens: list[Token]) -> ShellStatement:
        data = self._text.encode()
        start = next((token.start for token in tokens if token.kind != "comment"), start)
        line = self._lines_read + 1 - data.count(b"\n", start)
        return ShellStatement(data[start:end].decode().strip(), line)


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


class ShellResult(Document):
    command: str = "shell"
    results: tuple[StatementResult, ...]
    error: str | None = None
    interrupted: bool | None = None


def _cell(text: str | None, kind: str) -> Cell:
    """Return a number or a boolean where JSON holds it exactly, and else the text."""
    if text is None:
        return None
    if kind == "BOOLEAN":
        return text == "true"
    if kind in ("FLOAT", "DOUBLE") and math.isfinite(float(text)):
        return float(text)
    return int(text) if INTEGER.fullmatch(kind) else text


def require_shell(pipeline: Pipeline) -> None:
    """Refuse a warehouse on a server, which has a client of its own."""
    pipeline.adapter.require(Capability.LOCAL_ENGINE, "`rocky shell`")


def execute(
    console: Console, statement: ShellStatement, limit: int | None = None
) -> StatementResult:
    """Return a statement's rows, and keep the lock. Ctrl-C stops the query, and is raised."""
    sql = _command_sql(console, statement.text) if statement.is_command else statement.text
    console.hold()
    # One row more than the limit shows whether any was left out.
    found = stop_on_ctrl_c(lambda: console.run(sql, limit and limit + 1), console.interrupt)
    if found is None:
        return StatementResult(statement=statement.text)
    pairs = zip(found.names, found.types, strict=True)
    return StatementResult(
        statement=statement.text,
        columns=tuple(ResultColumn(name=name, type=kind) for name, kind in pairs),
        rows=tuple(tuple(map(_cell, row, found.types)) for row in found.rows[:limit]),
        truncated=(limit is not None and len(found.rows) > limit) or None,
    )


def run_script(pipeline: Pipeline, script: str, notify: Callable[[str], None]) -> ShellResult:
    """Run statements until one fails, holding the lock from the first to the last."""
    buffer = StatementBuffer()
    statements = [statement for line in script.split("\n") for statement in buffer.add(line)]
    results: list[StatementResult] = []
    error, interrupted = None, None
    with pipeline.adapter.console(notify) as console:
        for statement in statements + buffer.finish():
            if statement.is_quit:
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


def interact(
    pipeline: Pipeline,
    read: Callable[[str], str],
    show: Callable[[StatementResult], None],
    say: Callable[[str], None],
) -> None:
    """Prompt for statements with `read`, which behaves as `input` does, until the user leaves.

    The warehouse's lock is held only for a statement or a transaction.
    """
    buffer = StatementBuffer()
    with pipeline.adapter.console(say) as console:
        while True:
            try:
                prompt = "rocky*> " if console.in_transaction() else "rocky> "
                line = read(prompt if buffer.is_empty else "  ...> ")
                line.encode()  # raises on the surrogates that stand for bytes that are not UTF-8
                statements = buffer.add(line)
                if any(statement.is_quit for statement in statements):
                    break
                for statement in statements:
                    show(_execute_and_release(console, statement, say))
            except EOFError:
                say("" if buffer.is_empty else "\nThe last statement had no ; and did not run.")
                break
            except KeyboardInterrupt:
                buffer.clear()
                say("\nCancelled.")
            except (RockyError, UnicodeError) as error:
                buffer.clear()
                say(f"error: {error if isinstance(error, RockyError) else 'the line is not UTF-8'}")
        if console.in_transaction():
            say("The open transaction was rolled back.")


def _execute_and_release(
    console: Console, statement: ShellStatement, say: Callable[[str], None]
) -> StatementResult:
    was_open = console.in_transaction()
    try:
        return execute(console, statement, ROW_LIMIT)
    finally:
        if not console.in_transaction():
            console.release()
        elif not was_open:
            say("Runs wait for this transaction until COMMIT or ROLLBACK.")
