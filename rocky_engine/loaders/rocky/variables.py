"""The `[vars]` table of `rocky.toml`: defaults for `@var(...)`."""

import math
from datetime import date, time
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from rocky_engine.loaders.files import WrittenFloat
from rocky_engine.sql.placeholders import VARIABLE_NAME


def _name(name: str) -> str:
    if not VARIABLE_NAME.fullmatch(name):
        raise ValueError("a variable's name has only A-Z, a-z, 0-9 and _, and no digit first")
    return name


def _as_text(value: object) -> str:
    """A value as `--var` would give it."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, WrittenFloat) and math.isfinite(value):
        return value.text.replace("_", "")
    if isinstance(value, str | int | date | time):
        return str(value)
    raise ValueError(
        'it should be text, a number, true, false or a date; write a list as text, such as "1, 2"'
    )


Variables = dict[Annotated[str, AfterValidator(_name)], Annotated[str, BeforeValidator(_as_text)]]
