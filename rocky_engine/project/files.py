"""Reads a project's text and TOML files."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any

from rocky_engine.errors import ProjectError

MAX_FILE_BYTES = 10_000_000

_ENVIRONMENT_VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)(?::-([^}]*))?\}")
_TOML_POSITION = re.compile(r" \(at line (\d+), column \d+\)$")


def label(path: Path, root: Path) -> str:
    """A path as messages show it: relative to the project where it lies inside."""
    # By parts: `relative_to` would take as long as reading the file.
    depth = len(root.parts)
    return "/".join(path.parts[depth:]) or "." if path.parts[:depth] == root.parts else str(path)


def expand_home(path: str | Path) -> Path:
    """As in a shell, a `~name` that is no user's stays as written. `Path.expanduser` raises."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def read_text(path: Path, file: str) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            limit = f"the file is larger than {MAX_FILE_BYTES // 1_000_000} MB"
            raise ProjectError(limit, hint="keep data in tables, not in project files", file=file)
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ProjectError(
            "the file is not UTF-8", hint="save it as UTF-8", file=file, line=line
        ) from None
    except OSError as error:
        raise ProjectError(f"cannot read the file: {error.strerror}", file=file) from None


def parse_toml(text: str, file: str, *, substitute: bool = True) -> dict[str, Any]:
    """Parse TOML after replacing `${VAR}` and `${VAR:-default}` from the environment."""
    lines = text.split("\n")
    if substitute:
        lines = [_substitute(line, file, number) for number, line in enumerate(lines, 1)]
    try:
        return tomllib.loads("\n".join(lines))
    except tomllib.TOMLDecodeError as error:
        position = _TOML_POSITION.search(str(error))
        raise ProjectError(
            f"invalid TOML: {_TOML_POSITION.sub('', str(error))}",
            hint="correct the syntax; write a Windows path with / or in 'single quotes'"
            if "\\" in text
            else "correct the syntax; text values need straight quotes",
            file=file,
            line=int(position[1]) if position else len(lines),
        ) from None


def _substitute(line: str, file: str, number: int) -> str:
    def value(match: re.Match[str]) -> str:
        name, default = match[1], match[2]
        if default is not None:
            return os.environ.get(name) or default
        if name not in os.environ:
            raise ProjectError(
                f"the environment variable {name} is not set",
                hint=f"set it, or give a default: ${{{name}:-default}}",
                file=file,
                line=number,
            )
        return os.environ[name]

    return line if line.lstrip().startswith("#") else _ENVIRONMENT_VARIABLE.sub(value, line)
