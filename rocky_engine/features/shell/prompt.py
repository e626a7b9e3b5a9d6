"""The interactive loop. It holds the engine's lock only for a statement or a transaction."""

from collections.abc import Callable
from dataclasses import dataclass

from rocky_engine.adapters.interface import Console
from rocky_engine.errors import RockyError
from rocky_engine.features.shell.execution import StatementResult, execute, is_quit
from rocky_engine.features.shell.statements import ShellStatement, StatementBuffer
from rocky_engine.loaders.pipeline import Pipeline

ROW_LIMIT = 1000


@dataclass(frozen=True)
class Terminal:
    read: Callable[[str], str]  # given a prompt; raises as `input` does
    show: Callable[[StatementResult], None]
    say: Callable[[str], None]


def interact(pipeline: Pipeline, terminal: Terminal) -> None:
    buffer = StatementBuffer()
    with pipeline.adapter.console(terminal.say) as console:
        while True:
            try:
                prompt = "rocky*> " if console.in_transaction() else "rocky> "
                line = terminal.read(prompt if buffer.is_empty else "  ...> ")
                statements = buffer.add(_checked(line))
                if any(map(is_quit, statements)):
                    break
                for statement in statements:
                    terminal.show(_run(console, statement, terminal))
            except EOFError:
                terminal.say(
                    "" if buffer.is_empty else "\nThe last statement had no ; and did not run."
                )
                break
            except KeyboardInterrupt:
                buffer.clear()
                terminal.say("\nCancelled.")
            except (RockyError, UnicodeError) as error:
                buffer.clear()
                terminal.say(
                    f"error: {error if isinstance(error, RockyError) else 'the line is not UTF-8'}"
                )
        if console.in_transaction():
            terminal.say("The open transaction was rolled back.")


def _checked(line: str) -> str:
    """Raises on the stand-ins that Python reads for bytes that are not UTF-8."""
    return line.encode().decode()


def _run(console: Console, statement: ShellStatement, terminal: Terminal) -> StatementResult:
    was_open = console.in_transaction()
    try:
        return execute(console, statement, ROW_LIMIT)
    finally:
        if not console.in_transaction():
            console.release()
        elif not was_open:
            terminal.say("Runs wait for this transaction until COMMIT or ROLLBACK.")
