"""Finds the environment variables that a setting's value is made from."""

import os
import re
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rocky_engine.hashing import digest

ENVIRONMENT_VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)(?::-([^}]*))?\}")


@dataclass(frozen=True)
class EnvironmentUse:
    """Where one TOML file has `${VAR}`: pairs of a key's path and a variable's name."""

    uses: frozenset[tuple[tuple[str, ...], str]] = frozenset()

    @classmethod
    def of(cls, text: str) -> "EnvironmentUse":
        """Parse the file with a number in place of each variable, and see where those land.

        A number is valid TOML both inside quotes and outside them.
        """
        names = {match[1] for match in ENVIRONMENT_VARIABLE.finditer(text)}
        if not names:
            return cls()
        marks = {name: str(int(digest(name)[:15], 16) + 1) for name in names}
        try:
            table = tomllib.loads(ENVIRONMENT_VARIABLE.sub(lambda match: marks[match[1]], text))
        except tomllib.TOMLDecodeError:
            # A variable holds whole lines, so it could set any key.
            return cls(frozenset(((), name) for name in names))
        values = list(_values(table, ()))
        return cls(frozenset((key, n) for key, value in values for n in names if marks[n] in value))

    def at(self, *key: str) -> set[str]:
        """The variables in this key, in a key under it, or in place of a table above it."""
        return {name for path, name in self.uses if path[: len(key)] == key[: len(path)]}


def environment_digest(names: Iterable[str]) -> str:
    """A short hash of these variables with their values. Empty if there are none."""
    values = [(name, os.environ.get(name, "")) for name in sorted(names)]
    return digest(values)[:16] if values else ""


def _values(value: object, key: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _values(item, (*key, name))
    else:
        yield key, str(value)
