"""Where in a project's files something is, with the line that stands there."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

_LONGEST_LINE = 200
_LITERAL = r"'(?:''|[^'])*'?|\$\$.*?(?:\$\$|$)|\b\d[\w.]*"
_KEY = r"""[\w-]+|"[^"]*"|'[^']*'"""
_DOTTED = rf"\s*(?:{_KEY})(?:\s*\.\s*(?:{_KEY}))*\s*"
_HEADER = rf"\s*\[(\[?)({_DOTTED})\]"
_ASSIGNMENT = rf"({_DOTTED})="
# Strings and comments. What they hold is neither a key nor a bracket.
_OPAQUE = r'''(?s)"""(?:\\.|.)*?"""|\'\'\'.*?\'\'\'|"(?:\\.|[^"\n])*"|'[^'\n]*'|#[^\n]*'''


@dataclass(frozen=True)
class Place:
    file: str
    line: int | None = None
    text: str | None = None  # of that line, as far as it may be shown

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file

    @property
    def excerpt(self) -> str:
        """The numbered line, to go below a message. Empty if there is none to show."""
        return f"\n  {self.line} | {self.text}" if self.text else ""

    def without_literals(self) -> "Place":
        """Return the place of a line of SQL whose constants may be classified values."""
        return replace(self, text=self.text and re.sub(_LITERAL, "***", self.text))


class SourceFile(str):
    """A file's name as messages show it. It keeps the text, so that an error can quote a line."""

    text = ""

    @classmethod
    def of(cls, name: str, text: str) -> Self:
        file = cls(name)
        file.text = text
        return file

    def place(self, line: int | None = None, key: str = "") -> Place:
        """Return the place of a line, or else of a setting, given by its dotted name."""
        lines = self.text.split("\n")
        text = self._shown(lines[line - 1]) if line and line <= len(lines) else ""
        cut = text if len(text) <= _LONGEST_LINE else f"{text[:_LONGEST_LINE]}..."
        return Place(str(self), line, cut or None)

    def _shown(self, line: str) -> str:
        return line.strip().replace("\t", " ")


class TomlFile(SourceFile):
    def place(self, line: int | None = None, key: str = "") -> Place:
        return super().place(line or self.line_of(key))

    def line_of(self, key: str) -> int | None:
        """Return the line that sets a key, or else that of the nearest table around it.

        >>> TomlFile.of("a.toml", "[[tests]]\\n[[tests]]\\ntype = 1").line_of("tests.1.type")
        3
        """
        keys, parts = list(_keys(self.text)) if key else [], key.split(".")
        if parts[1:2] == ["default"] and not any(found[:2] == parts[:2] for found, _ in keys):
            del parts[1]  # the name that an unnamed [adapter] or [pipeline] is given
        matches = (
            line
            for depth in range(len(parts), 0, -1)
            for found, line in keys
            if found[:depth] == parts[:depth]
        )
        return next(matches, None)


class ConfigFile(TomlFile):
    """The project's own settings. Any value may be a secret, so only keys are quoted."""

    def _shown(self, line: str) -> str:
        if header := re.match(rf"{_HEADER}\]?\s*(?=#|$)", line):
            return header[0].strip()
        # The length keeps a line of an encoded key, which may end in =, from passing for a name.
        name = re.match(r"\s*([\w.-]{1,40})\s*=\s*[^=\s]", line)
        return f"{name[1]} = ..." if name else ""


class QueryFile(SourceFile):
    """A model's SQL. What concerns all of it is placed at the query's first line."""

    settings: TomlFile | None = None  # its sidecar or its frontmatter
    is_classified = False

    def place(self, line: int | None = None, key: str = "") -> Place:
        if not line and self.settings and (found := self.settings.line_of(key)):
            return self.settings.place(found)
        start = re.match(r"(?s)(?:\s+|--[^\n]*|/\*.*?\*/)*", self.text)
        place = super().place(line or self.text.count("\n", 0, start.end() if start else 0) + 1)
        return place.without_literals() if self.is_classified else place


def place_in(file: str, line: int | None = None, key: str = "") -> Place:
    return file.place(line, key) if isinstance(file, SourceFile) else Place(file, line)


def _keys(text: str) -> Iterator[tuple[list[str], int]]:
    """Yield each table and key with its line. The items of a list of tables are numbered."""
    bare = re.sub(_OPAQUE, lambda match: '""' + "\n" * match[0].count("\n"), text)
    table: list[str] = []
    counts: dict[tuple[str, ...], int] = {}
    depth = 0
    lines = zip(text.split("\n"), bare.split("\n"), strict=True)
    for number, (line, code) in enumerate(lines, 1):
        if not depth and re.match(_HEADER, code) and (header := re.match(_HEADER, line)):
            table, names = [], _names(header[2])
            for index, name in enumerate(names, 1):
                path = (*table, name)
                if header[1] and index == len(names):
                    counts[path] = counts.get(path, -1) + 1
                table += [name, str(counts[path])] if path in counts else [name]
            yield table, number
        elif not depth and re.match(_ASSIGNMENT, code) and (key := re.match(_ASSIGNMENT, line)):
            yield table + _names(key[1]), number
        depth = max(depth + sum(map(code.count, "[{")) - sum(map(code.count, "]}")), 0)


def _names(dotted: str) -> list[str]:
    return [part for name in re.findall(_KEY, dotted) for part in name.strip("\"'").split(".")]
