"""Base classes of the values that use cases return."""

import json
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, WrapValidator
from pydantic_core import to_json

from rocky_engine.version import CONTRACT_VERSION
from rocky_engine.wording import Wording

# A field that may name a run's options. As a plain `str` it would keep only the terminal's wording.
Worded = Annotated[
    str, WrapValidator(lambda text, check: text if isinstance(text, Wording) else check(text))
]


def dump_json(value: object, indent: int | None = None) -> str:
    """Return JSON in ASCII, several times as fast as `json.dumps`."""
    try:
        return to_json(value, indent=indent, ensure_ascii=True).decode()
    except ValueError:  # half a surrogate pair, as in a file name that is not UTF-8
        return json.dumps(value, indent=indent)


class Value(BaseModel):
    """An immutable typed record."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Document(Value):
    """What a command prints as JSON. Fields that are None are left out."""

    version: str = CONTRACT_VERSION
    command: str

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True, by_alias=True)

    def as_text(self) -> str:
        return dump_json(self.as_json(), indent=2)
