"""Gathers lines into statements and dot commands."""

from dataclasses import dataclass

from rocky_engine.sql.tokens import Token, tokenize


@dataclass(frozen=True)
class ShellStatement:
    text: str
    line: int

    @property
    def is_command(self) -> bool:
        return self.text.startswith(".")


class StatementBuffer:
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
        """The statements that this line completes."""
        self._lines_read += 1
        if line.lstrip().startswith(".") and self.is_empty:
            self.clear()
            return [ShellStatement(line.strip(), self._lines_read)]
        self._text += line + "\n"
        return self._split() if ";" in line else []

    def finish(self) -> list[ShellStatement]:
        """The last statement of a script needs no semicolon."""
        return (
            []
            if self.is_empty
            else [self._statement(0, len(self._text.encode()), tokenize(self._text))]
        )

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
