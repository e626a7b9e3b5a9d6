"""What a dbt profile means here: the same warehouse as one of our adapters, and its secrets."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, TextIO, cast

from rocky_engine.adapters.adapter import adapter_class
from rocky_engine.errors import HIDDEN
from rocky_engine.loaders.dbt.nodes import DbtProfile

_SECRET_KEY = re.compile(
    r"pass(word|phrase)?$|secret$|token|(^|_)key(_id)?$|connection_string|^pwd$|^authorization$",
    re.I,
)
# In a URL, or in a list of `key=value`.
_SECRET_INSIDE = re.compile(r"://[^/:@]*:([^@]+)@|(?:password|token)='?([^\s&;']+)", re.I)
# In the text of a profile: a key, and a value that may be quoted or a template.
_PAIR = re.compile(r"""(\w+)["']? *: *(?=("[^"\n]*"|'[^'\n]*'|\{\{.*\}\}|[^\n,}]*))""")
_VARIABLE = re.compile(r"env_var\(\W+(\w+)")
_SHORTEST_SECRET = 4  # a shorter one would be found all over ordinary text
_HINTS = {
    r"Could not find adapter type (\w+)": r"run: pip install dbt-\1",
    r"Could not find profile|profiles\.yml|--profiles-dir": "put profiles.yml in the project or in "
    "~/.dbt, set DBT_PROFILES_DIR, or run `dbt init` to write one",
    r"dbt deps": "run: dbt deps",
}


def profile_of(
    kind: str, target: str, outputs: Mapping[str, Any], output: Mapping[str, Any], root: Path
) -> DbtProfile:
    return DbtProfile(
        target=target,
        targets=tuple(map(str, outputs)),
        same_file=tuple(str(n) for n in outputs if _file(outputs[n]) == _file(outputs[target])),
        type=kind,
        schema_name=output["schema"],
        adapter=adapter_class(kind).from_profile(output, root),
    )


def _file(written: Any) -> str:
    """Return an output's `path` as it is written. Only the chosen output has been rendered."""
    return os.path.normpath(str(written.get("path") if isinstance(written, Mapping) else None))


def secrets_in(output: Mapping[str, Any]) -> list[str]:
    """Return the values of a profile's output that must be shown nowhere, the longest first."""
    marked = (value for name, value in os.environ.items() if name.startswith("DBT_ENV_SECRET"))
    found = {s for s in (*_secrets("", output), *marked) if len(s) >= _SHORTEST_SECRET}
    return sorted(found, key=len, reverse=True)


def secrets_as_written(arguments: Sequence[str]) -> list[str]:
    """Return the secrets in any profiles.yml that dbt may read. Its errors quote that file."""
    folders = [
        *(value for flag, value in pairwise(arguments) if flag == "--profiles-dir"),
        *(word.partition("=")[2] for word in arguments if word.startswith("--profiles-dir=")),
        *(os.environ.get(f"{prefix}PROFILES_DIR", ".") for prefix in ("DBT_", "DBT_ENGINE_")),
        "~/.dbt",
    ]
    values: dict[str, list[str]] = {}
    for folder in folders:
        with suppress(OSError, RuntimeError):
            text = Path(folder, "profiles.yml").expanduser().read_text("utf-8", "replace")
            for key, value in _PAIR.findall(text):
                given = [os.environ.get(name, "") for name in _VARIABLE.findall(value)]
                plain = value.partition(" #")[0].strip("\"' ")
                values.setdefault(key, []).extend(given or [plain])
    return secrets_in(values)


def _secrets(key: str, value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        yield from (secret for item in value.items() for secret in _secrets(*item))
    elif isinstance(value, list):
        yield from (secret for item in value for secret in _secrets(key, item))
    elif type(value) in (str, int) and _SECRET_KEY.search(str(key)):
        yield str(value)
    elif isinstance(value, str):
        yield from (found[1] or found[2] for found in _SECRET_INSIDE.finditer(value))


def without_secrets(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, HIDDEN)
    return text


@dataclass
class _Scrubbed:
    stream: TextIO
    secrets: list[str]

    def write(self, text: str) -> int:
        self.stream.write(without_secrets(text, self.secrets))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@contextmanager
def printing_without(secrets: list[str]) -> Iterator[None]:
    """Keep these out of all that is printed. The list may change meanwhile."""
    out, errors = (cast(TextIO, _Scrubbed(stream, secrets)) for stream in (sys.stdout, sys.stderr))
    with redirect_stdout(out), redirect_stderr(errors):
        yield


def hint_for(message: str) -> str | None:
    """Return what to do about one of dbt's errors, if something is missing."""
    found = ((re.search(pattern, message), hint) for pattern, hint in _HINTS.items())
    return next((match.expand(hint) for match, hint in found if match), None)
