"""The base of every TOML table: it rejects unknown keys and reports the ones without effect."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from rocky_engine.errors import ProjectError, did_you_mean
from rocky_engine.sql.names import IDENTIFIER


def _identifier(name: str) -> str:
    if not IDENTIFIER.fullmatch(name):
        raise ValueError(f"{name!r} is not a valid name; use only A-Z, a-z, 0-9 and _")
    return name


def _catalog(name: str) -> str:
    if name:
        _identifier(name.replace("-", "_"))
    return name


Identifier = Annotated[str, AfterValidator(_identifier)]
CatalogName = Annotated[str, AfterValidator(_catalog)]  # empty: the adapter's own


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)

    # Keys of Rocky's format that this engine accepts and does not act on.
    inert: ClassVar[str] = ""
    # Whether any other unknown key is a warning rather than an error.
    lenient: ClassVar[bool] = False

    @classmethod
    def known_keys(cls) -> list[str]:
        fields = [field.alias or name for name, field in cls.model_fields.items()]
        return fields + cls.inert.split()

    @classmethod
    def unknown_key_hint(cls, key: str) -> str:
        known = cls.known_keys()
        return did_you_mean(key, known, f"the keys here are {', '.join(sorted(known))}")

    @classmethod
    def normalize(cls, table: dict[str, Any]) -> dict[str, Any]:
        """Rewrite shorthands before the keys are checked."""
        return table

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        table = cls.normalize(table)
        known = cls.known_keys()
        for key in table:
            if key not in known and not cls.lenient:
                context = {"key": key, "hint": cls.unknown_key_hint(key)}
                raise PydanticCustomError("unknown_key", "unknown key", context)
        return table

    def ignored_keys(self, prefix: str = "") -> Iterator[str]:
        """One sentence for each key in or under this table that has no effect."""
        for key in self.model_extra or ():
            if key in self.inert.split():
                yield f"`{prefix}{key}` is accepted but has no effect in this version"
            else:
                yield f"`{prefix}{key}` is unknown and ignored; {self.unknown_key_hint(key)}"
        for name in self.model_fields_set & type(self).model_fields.keys():
            value = getattr(self, name)
            nested = value.items() if isinstance(value, Mapping) else [("", value)]
            for label, item in nested:
                if isinstance(item, Settings):
                    yield from item.ignored_keys(f"{prefix}{name}.{label}".rstrip(".") + ".")


S = TypeVar("S", bound=Settings)


def validate(kind: type[S], table: Mapping[str, Any], file: str, model: str | None = None) -> S:
    """Check a parsed file. The error names the key and never repeats a secret's value."""
    try:
        return kind.model_validate(table)
    except ValidationError as error:
        message, hint = _describe(error.errors()[0])
        raise ProjectError(message, hint=hint, file=file, model=model) from None


def _describe(problem: ErrorDetails) -> tuple[str, str | None]:
    path = [str(part) for part in problem["loc"]]
    if path[:1] == ["strategy"]:
        del path[1:2]  # pydantic puts the strategy's type here
    key, context = ".".join(path), problem.get("ctx", {})
    if problem["type"] == "unknown_key":
        return f"unknown key `{'.'.join([*path, context['key']])}`", context["hint"]
    if problem["type"] == "missing":
        return f"`{key}` is missing", "add it"
    text = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if problem["type"] in ("model_type", "dict_type", "model_attributes_type"):
        text = f"it should be a table, written [{key}]"
    return (f"`{key}` is invalid: {text}" if key else text), None
