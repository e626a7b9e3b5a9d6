"""What a dbt profile means here: the same warehouse as one of our adapters, and its secrets."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from rocky_engine.adapters.adapter import adapter_class
from rocky_engine.errors import HIDDEN
from rocky_engine.loaders.dbt.nodes import DbtProfile

_SECRET_KEY = re.compile(
    r"pass(word|phrase)?$|secret$|token|(^|_)key(_id)?$|connection_string", re.I
)
# In a URL, or in a list of `key=value`.
_SECRET_INSIDE = re.compile(r"://[^/:@]*:([^@]+)@|(?:password|token)='?([^\s&;']+)", re.I)
_SHORTEST_SECRET = 4  # a shorter one would be found all over ordinary text
_HINTS = {
    r"Could not find adapter type (\w+)": r"run: pip install dbt-\1",
    r"Could not find profile|profiles\.yml|--profiles-dir": "put profiles.yml in the project or in "
    "~/.dbt, set DBT_PROFILES_DIR, or run `dbt init` to write one",
    r"dbt deps": "run: dbt deps",
}


def profile_of(
    kind: str, target: str, targets: Iterable[str], output: Mapping[str, Any], root: Path
) -> DbtProfile:
    return DbtProfile(
        target=target,
        targets=tuple(map(str, targets)),
        type=kind,
        schema_name=output["schema"],
        adapter=adapter_class(kind).from_profile(output, root),
    )


def secrets_in(output: Mapping[str, Any]) -> list[str]:
    """Return the values of a profile's output that must be shown nowhere, the longest first."""
    found = {secret for secret in _secrets("", output) if len(secret) >= _SHORTEST_SECRET}
    return sorted(found, key=len, reverse=True)


def _secrets(key: str, value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        yield from (secret for item in value.items() for secret in _secrets(*item))
    elif isinstance(value, list):
        yield from (secret for item in value for secret in _secrets(key, item))
    elif isinstance(value, str) and _SECRET_KEY.search(key):
        yield value
    elif isinstance(value, str):
        yield from (found[1] or found[2] for found in _SECRET_INSIDE.finditer(value))


def without_secrets(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, HIDDEN)
    return text


def hint_for(message: str) -> str | None:
    """Return what to do about one of dbt's errors, if something is missing."""
    found = ((re.search(pattern, message), hint) for pattern, hint in _HINTS.items())
    return next((match.expand(hint) for match, hint in found if match), None)
