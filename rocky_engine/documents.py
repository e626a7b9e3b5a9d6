"""Base classes of the values that use cases return."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from rocky_engine.version import CONTRACT_VERSION


class Value(BaseModel):
    """An immutable typed record."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Document(Value):
    """What a command prints as JSON. Fields that are None are left out."""

    version: str = CONTRACT_VERSION
    command: str

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True, by_alias=True)
