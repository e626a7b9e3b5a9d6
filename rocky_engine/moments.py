"""Points and lengths of time, as a user writes them."""

from datetime import UTC, datetime

from rocky_engine.errors import UsageError

UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def spelled(seconds: int) -> str:
    """Return a duration in days, hours, minutes or seconds, whichever reads best: `1.5h`."""
    unit = next((unit for unit in "dhm" if seconds >= UNIT_SECONDS[unit]), "s")
    return f"{seconds / UNIT_SECONDS[unit]:,.1f}".removesuffix(".0") + unit


def parse_moment(text: str | None) -> datetime | None:
    """Return the moment in UTC, the default zone. Pydantic would take "2026" for seconds."""
    if text is None:
        return None
    try:
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        hint = "write 2026-03-01 or 2026-03-01T14:30:00Z"
        raise UsageError(f"{text!r} is not a date", hint=hint) from None
