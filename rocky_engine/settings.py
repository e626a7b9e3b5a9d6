"""The base of every TOML table: it rejects unknown keys and reports the ones without effect."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, ClassVar, TypeVar
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from rocky_engine.errors import ProjectError, did_you_mean
from rocky_engine.sql.names import IDENTIFIER
from rocky_engine.unused import UnmetGuard, Unused, asks_for_nothing


def _identifier(name: str) -> str:
    if not IDENTIFIER.fullmatch(name):
        raise ValueError(f"{name!r} is not a valid name; use only A-Z, a-z, 0-9 and _")
    return name


def _catalog(name: str) -> str:
    if name:
        _identifier(name.replace("-", "_"))
    return name


def _file_path(path: str) -> str:
    # In "data\new.duckdb", TOML reads \n as a line break, and the file would be a new, empty one.
    if any(character < " " for character in path):
        raise ValueError(
            f"{path!r} holds a control character; write a Windows path with / or in 'single quotes'"
        )
    if path != path.strip():
        raise ValueError(f"{path!r} begins or ends with a space; remove it")
    return path


def _timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(
            f'{name!r} is not a time zone; use an IANA name, such as "Europe/Lisbon" or "UTC"'
        ) from None
    return name


FilePath = Annotated[str, AfterValidator(_file_path)]
Timezone = Annotated[str, AfterValidator(_timezone)]
Identifier = Annotated[str, AfterValidator(_identifier)]
CatalogName = Annotated[str, AfterValidator(_catalog)]  # empty: the adapter's own


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True, allow_inf_nan=False)

    # Tuning keys of Rocky's format, which change no result. They are ignored, with a warning.
    inert: ClassVar[str] = ""
    # Its keys that guard data or say where it goes, and are not built. Each has the way out.
    unbuilt: ClassVar[dict[str, str]] = {}
    # Whether an unknown key is left to `unused`, so that the rest of the file can still be read.
    # One that differs from a known key only in capitals never is.
    lenient: ClassVar[bool] = False

    @classmethod
    def known_keys(cls) -> list[str]:
        fields = [field.alias or name for name, field in cls.model_fields.items()]
        return [*fields, *cls.inert.split(), *cls.unbuilt]

    @classmethod
    def unknown_key_hint(cls, key: str) -> str:
        known = cls.known_keys()
        working = sorted(set(known) - {*cls.inert.split(), *cls.unbuilt})
        return did_you_mean(key, known, f"the keys here are {', '.join(working)}")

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
            if key not in known and (not cls.lenient or key.lower() in known):
                context = {"key": key, "hint": cls.unknown_key_hint(key)}
                raise PydanticCustomError("unknown_key", "unknown key", context)
        return table

    def unused(self, prefix: str = "") -> Iterator[Unused]:
        """Each key in or under this table that the engine does not act on."""
        for key, value in (self.model_extra or {}).items():
            path = prefix + key
            if key in self.inert.split():
                yield Unused(f"`{path}` is accepted but has no effect in this version").at(path)
            elif key not in self.unbuilt:
                yield UnmetGuard(f"unknown key `{path}`", hint=self.unknown_key_hint(key)).at(path)
            elif not asks_for_nothing(value):
                message = f"`{path}` is not built, so it would not be applied"
                yield UnmetGuard(message, hint=f"remove it, and {self.unbuilt[key]}").at(path)
        for name in (name for name in type(self).model_fields if name in self.model_fields_set):
            for label, item in _members(getattr(self, name)):
                if isinstance(item, Settings):
                    yield from item.unused(f"{prefix}{name}.{label}".rstrip(".") + ".")


def _members(value: object) -> Iterable[tuple[object, object]]:
    if isinstance(value, Mapping):
        return value.items()
    return enumerate(value) if isinstance(value, tuple) else [("", value)]


S = TypeVar("S", bound=Settings)


def validate(kind: type[S], table: Mapping[str, Any], file: str) -> S:
    """Check a parsed file. The error names the key and never repeats a secret's value."""
    try:
        return kind.model_validate(table)
    except ValidationError as error:
        problem = error.errors()[0]
        message, hint = _describe(problem, table)
        unknown = [problem["ctx"]["key"]] if problem["type"] == "unknown_key" else []
        key = ".".join([*_written_path(problem, table), *unknown])
        raise ProjectError(message, hint=hint, file=file, key=key) from None


def _written_path(problem: ErrorDetails, table: Mapping[str, Any]) -> list[str]:
    """The key as the file has it, without the labels that pydantic gives a union's branches."""
    location = list(problem["loc"])
    if location[:1] == ["strategy"]:
        del location[1:2]
    if location[1:2] == ["default"] and "default" not in table[str(location[0])]:
        del location[1]  # the name that an unnamed [adapter] or [pipeline] is given
    path: list[str] = []
    value: Any = table
    for part in location:
        if not isinstance(value, dict | list) or part == "[key]":
            break
        path.append(str(part))
        if isinstance(value, dict):
            value = value.get(part)
        else:
            value = value[part] if isinstance(part, int) else None
    return path


def _describe(problem: ErrorDetails, table: Mapping[str, Any]) -> tuple[str, str | None]:
    path = _written_path(problem, table)
    key, context = ".".join(path), problem.get("ctx", {})
    if problem["type"] == "unknown_key":
        return f"unknown key `{'.'.join([*path, context['key']])}`", context["hint"]
    if problem["type"] == "missing":
        return f"`{key}` is missing", "add it"
    text = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if problem["type"] in ("model_type", "dict_type", "model_attributes_type"):
        text = f"it should be a table, written [{key}]"
    elif problem["type"] == "tuple_type" and isinstance(problem["input"], dict):
        text = f"it should be a list of tables, each written [[{key}]]"
    elif problem["type"] == "tuple_type":
        text = "it should be a list, written in [square brackets]"
    elif problem["type"] == "too_short":
        text = "it should not be empty"
    elif problem["type"] == "string_type":
        text = 'it should be text, written in "quotes"'
    return (f"`{key}` is invalid: {text}" if key else text), None
