"""The masks of `[mask]`, and a model's `[classification]` and `retention`."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from rocky_engine.adapters.rules import Mask
from rocky_engine.errors import UsageError, did_you_mean
from rocky_engine.sql.names import fold

DEFAULT_ENV = "default"  # the label of `[mask]` itself
# What a masked view calls its table. A run can tell from the catalog whether there may be any.
MASKED_ALIAS = "__rocky_masked"

_DAYS_IN = {"d": 1, "y": 365}
_LONGEST_RETENTION_YEARS = 1000


# From the strictest. None leaves the column out.
_BY_STRICTNESS = (None, Mask.REDACT, Mask.HASH, Mask.PARTIAL, Mask.NONE)


def _mask_entry(entry: Any) -> Any:
    """Check a `[mask]` entry. Pydantic would blame a bad environment for not being a mask."""
    for tag, mask in entry.items() if isinstance(entry, dict) else [(None, entry)]:
        if mask not in list(Mask):
            where = "" if tag is None else f", for the tag '{tag}',"
            raise ValueError(f"{mask!r}{where} is not a mask; use one of {', '.join(Mask)}")
    return entry


def _one_tag_each(tags: dict[str, str]) -> dict[str, str]:
    seen: dict[str, str] = {}
    for column in tags:
        if seen.setdefault(fold(column), column) != column:
            raise ValueError(f"'{seen[fold(column)]}' and '{column}' are one column; keep one")
    return tags


def _days(written: Any) -> int:
    match = re.fullmatch(r"([0-9]{1,18})([dy])", written) if isinstance(written, str) else None
    if not match:
        raise ValueError('write a number of days or years, such as "90d" or "7y"')
    days = int(match[1]) * _DAYS_IN[match[2]]
    if not 0 < days <= _LONGEST_RETENTION_YEARS * _DAYS_IN["y"]:
        raise ValueError(f'it should be between "1d" and "{_LONGEST_RETENTION_YEARS}y"')
    return days


# A tag's mask, or an environment's masks by tag.
MaskEntry = Annotated[Mask | dict[str, Mask], BeforeValidator(_mask_entry)]
ColumnTags = Annotated[dict[str, str], AfterValidator(_one_tag_each)]
RetentionDays = Annotated[int, BeforeValidator(_days)]


@dataclass(frozen=True)
class MaskPolicy:
    """Tags and environments are the user's own words, and compare exactly."""

    entries: Mapping[str, Mask | Mapping[str, Mask]]
    allowed: tuple[str, ...]

    @property
    def envs(self) -> list[str]:
        declared = (name for name, entry in self.entries.items() if not isinstance(entry, Mask))
        return [DEFAULT_ENV, *sorted(set(declared) - {DEFAULT_ENV})]

    @property
    def tags(self) -> set[str]:
        """The tags that may be shown unmasked, or have a mask in some environment."""
        return set(self.allowed).union(*map(self.masks, self.envs))

    def masks(self, env: str) -> dict[str, Mask]:
        base = {tag: entry for tag, entry in self.entries.items() if isinstance(entry, Mask)}
        overlay = self.entries.get(env, {})
        return base if isinstance(overlay, Mask) else {**base, **overlay}

    def treatment(self, tag: str, env: str) -> Mask | None:
        """How a column may be shown. None: not at all."""
        return self.masks(env).get(tag, Mask.NONE if tag in self.allowed else None)

    def strictest(self, tags: Collection[str], env: str) -> Mask | None:
        """How a column with all of these tags may be shown."""
        treatments = (self.treatment(tag, env) for tag in tags)
        return min(treatments, key=_BY_STRICTNESS.index, default=Mask.NONE)

    def hides(self, tags: Collection[str]) -> bool:
        """Whether some environment does not show such a column. Logs belong to no environment."""
        return any(self.strictest(tags, env) is not Mask.NONE for env in self.envs)

    def doubt_about(self, env: str) -> tuple[str, str] | None:
        """The message and the hint for an environment that is not declared."""
        if env in self.envs:
            return None
        declare = f"declare it; an empty [mask.{env}] takes the masks of [mask]"
        return f"there is no [mask.{env}]", did_you_mean(env, self.envs, declare)


def check_env(env: str | None) -> None:
    # An unset shell variable must not choose weaker masks.
    if env == "":
        raise UsageError("--env is empty", hint="give it a value, or leave it out")
