"""Takes a source schema's name apart, and puts the parts into a target's name."""

import re
from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import Field, model_validator

from rocky_engine.settings import Settings
from rocky_engine.sql.names import IDENTIFIER, fold

Components = Mapping[str, str | tuple[str, ...]]

_MANY = "..."
_PLACEHOLDER = re.compile(r"\{(\w+)(?::([^{}]*))?\}")


class SchemaPattern(Settings):
    prefix: str
    separator: Annotated[str, Field(min_length=1)]
    components: tuple[str, ...]

    @model_validator(mode="after")
    def _check_components(self) -> Self:
        if not all(map(IDENTIFIER.fullmatch, self.names)) or len({*self.names}) < len(self.names):
            raise ValueError("each component needs a name of its own, of A-Z, a-z, 0-9 and _")
        if sum(part.endswith(_MANY) for part in self.components) > 1:
            raise ValueError(f"only one component can end in {_MANY}")
        return self

    @property
    def names(self) -> list[str]:
        return [part.removesuffix(_MANY) for part in self.components]

    def parse(self, schema: str) -> Components | None:
        """None if the name does not fit.

        >>> pattern = SchemaPattern(prefix="in_", separator="_", components=("zones...", "app"))
        >>> pattern.parse("in_eu_us_crm")
        {'zones': ('eu', 'us'), 'app': 'crm'}
        """
        segments = schema[len(self.prefix) :].split(self.separator)
        spare = len(segments) - len(self.components)
        if not fold(schema).startswith(fold(self.prefix)) or spare < 0 or not all(segments):
            return None
        found: dict[str, str | tuple[str, ...]] = {}
        for component, name in zip(self.components, self.names, strict=True):
            count = 1 + spare if component.endswith(_MANY) else 1
            taken, segments = segments[:count], segments[count:]
            found[name] = tuple(taken) if component.endswith(_MANY) else taken[0]
        return found


def fill(template: str, components: Components, separator: str) -> str:
    """A placeholder that names no component stays as it is."""

    def value(match: re.Match[str]) -> str:
        found = components.get(match[1], match[0])
        joiner = separator if match[2] is None else match[2]
        return found if isinstance(found, str) else joiner.join(found)

    return _PLACEHOLDER.sub(value, template)


def placeholders(template: str) -> list[str]:
    return [match[1] for match in _PLACEHOLDER.finditer(template)]
