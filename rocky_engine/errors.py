"""Errors that a user can act on. Any other exception is a fault in the engine."""

from collections.abc import Callable, Iterable, Mapping
from enum import StrEnum
from typing import NamedTuple

from rocky_engine.places import Place, place_in

HIDDEN = "***"  # what a message shows in place of a classified value


class RockyError(Exception):
    """Says what is wrong, where, and what to do about it."""

    def __init__(
        self,
        message: str,
        *,
        hint: str | None = None,
        file: str | None = None,
        line: int | None = None,
        key: str = "",
        model: str | None = None,
    ) -> None:
        """`key` is the dotted name of the setting at fault. It stands in for a `line`."""
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.file = file
        self.line = line
        self.key = key
        self.model = model

    @property
    def place(self) -> Place | None:
        return place_in(self.file, self.line, self.key) if self.file else None

    @property
    def text(self) -> str:
        """All that it says, in both wordings."""
        return located(self.message, self.hint, self.place, self.model)

    @property
    def headline(self) -> str:
        """The place and the message, without the quoted line and the hint."""
        return located(self.message, None, self.place and Place(str(self.place)), self.model)

    def __str__(self) -> str:
        return str(self.text)


class ProjectError(RockyError):
    """A project file is missing, unreadable or invalid."""


class SqlError(RockyError):
    """A piece of SQL is not one readable query."""


class UsageError(RockyError):
    """Options that contradict each other or are malformed."""


class RunRefused(RockyError):
    """The run cannot go ahead. Raised before anything is written."""


class MissingSource(RunRefused):
    """A model reads a source that does not exist. The other models could be built."""


class BuildError(RockyError):
    """A strategy will not write this result. The table stays as it was."""


class RowError(BuildError):
    """About one row. Its `message` hides the row's values, which may be classified."""

    def __init__(
        self, describe: Callable[[Mapping[str, str]], str], row: Mapping[str, str], *, hint: str
    ) -> None:
        self._describe, self._row = describe, row
        super().__init__(self.showing(lambda column: False), hint=hint)

    def showing(self, may_show: Callable[[str], bool]) -> str:
        """The message with the values of some columns."""
        return self._describe({c: v if may_show(c) else HIDDEN for c, v in self._row.items()})


class StateError(RockyError):
    """The state store cannot be opened, read or written."""


class FailureKind(StrEnum):
    CONNECTION_FAILED = "connection-failed"
    AUTH_FAILED = "auth-failed"
    QUERY_REJECTED = "query-rejected"
    TRANSIENT = "transient"
    QUOTA_EXCEEDED = "quota-exceeded"
    NOT_FOUND = "not-found"
    COMPILE_ERROR = "compile-error"
    UNKNOWN = "unknown"


class StatementLine(NamedTuple):
    """Where the warehouse says an error is. The statement may hold values, so it is never shown."""

    statement: str
    line: int


class WarehouseError(RockyError):
    """The warehouse refused a connection or a statement."""

    at: StatementLine | None = None

    def __init__(self, message: str, kind: FailureKind, *, hint: str | None = None) -> None:
        super().__init__(message, hint=hint)
        self.kind = kind
        # With any values that `message` hides. Only for a statement that read nothing classified.
        self.unredacted: str | None = None

    @property
    def is_outage(self) -> bool:
        """Whether the warehouse could not be asked, so that this says nothing of the statement."""
        kinds = (FailureKind.CONNECTION_FAILED, FailureKind.AUTH_FAILED, FailureKind.TRANSIENT)
        return self.kind in kinds


def located(message: str, hint: str | None, place: Place | None, model: str | None) -> str:
    """Lay a problem out as `file:line: model x: message`, above the line itself and the hint."""
    head = "".join(f"{part}: " for part in (place, model and f"model {model}") if part)
    text = head + message + (place.excerpt if place else "")
    return text + "\n  hint: " + hint if hint else text


def did_you_mean(name: str, known: Iterable[str], otherwise: str) -> str:
    """A hint that offers the nearest known name, or `otherwise` when none is near."""
    import difflib  # here, so that `rocky --version` does without it

    by_lower = {candidate.lower(): candidate for candidate in known}
    near = difflib.get_close_matches(name.lower(), by_lower, n=1)
    return f"did you mean '{by_lower[near[0]]}'?" if near else otherwise
