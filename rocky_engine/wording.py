"""Text that names a run's options: as flags in a terminal, and as config in Dagster's launchpad."""

import re
from collections.abc import Iterable
from typing import Self


class Wording(str):
    """The text for a terminal, which also has the launchpad's.

    Join it with `+`. An f-string would keep only the terminal's text.

    >>> hint = "run with " + option("--adopt", "adopt: true")
    >>> hint, for_launchpad(hint)
    ('run with --adopt', 'run with `adopt: true` in the launchpad')
    """

    launchpad: str

    def __new__(cls, terminal: str, launchpad: str = "") -> Self:
        wording = super().__new__(cls, terminal)
        wording.launchpad = launchpad
        return wording

    def __add__(self, other: str) -> "Wording":
        return Wording(f"{self}{other}", self.launchpad + for_launchpad(other))

    def __radd__(self, other: str) -> "Wording":
        return Wording(f"{other}{self}", for_launchpad(other) + self.launchpad)


def for_launchpad(text: str) -> str:
    return text.launchpad if isinstance(text, Wording) else text


def join(separator: str, parts: Iterable[str]) -> Wording:
    """Like `separator.join(parts)`, for both wordings."""
    texts = list(parts)
    return Wording(separator.join(texts), separator.join(map(for_launchpad, texts)))


def option(flags: str, *settings: str) -> Wording:
    """Return flags, with the fields of `RockyResource` that do the same."""
    return Wording(flags, " and ".join(f"`{text}`" for text in settings) + " in the launchpad")


ADOPT = option("--adopt", "adopt: true")
DEFER = option("--defer", "defer: true")
DEFER_DATABASE = option("--defer-database", "defer_database")
DEFER_TO = option("--defer-to", "defer_to")
DEFER_TO_STATE = option("--defer-to-state", "defer_to_state")
ENV = option("--env", "env")
FULL_REFRESH = option("--full-refresh", "full_refresh: true")
PARTITION = option("--partition", "partition")
RANGE = option("--from and --to", "from_partition", "to_partition")
# No run's config can move the assets.
TARGET = Wording("--target", "`RockyProject(target=...)`")
OWN_SCHEMA = Wording("--shadow-schema, --branch or --target", "a target or a branch")


def reworded(error: str) -> str:
    """Return a recorded error, which has only the terminal's text, with the launchpad's hint.

    >>> reworded("lost\\n  hint: run with --partition 2027-01 --lookback 0").split(": ", 1)[1]
    'run with `partition: "2027-01"` and `lookback: 0` in the launchpad'
    """
    message, start, hint = error.partition("\n  hint: ")
    one = option("", r'partition: "\1"', "lookback: 0").launchpad
    hint = re.sub(r"--partition (\S+) --lookback 0", one, hint)
    for flags in (FULL_REFRESH, PARTITION, RANGE):
        hint = hint.replace(flags, flags.launchpad)
    return message + start + hint
