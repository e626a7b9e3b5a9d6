"""Between UTC and the clock of another time zone. No value here carries a zone of its own."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo


def wall_clock(moment: datetime, zone: str) -> datetime:
    """Return what the zone's clocks show at a moment, which is in UTC unless it says otherwise."""
    aware = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return aware.astimezone(ZoneInfo(zone)).replace(tzinfo=None, fold=0)


def instant(wall: datetime, zone: str) -> datetime:
    """Return the moment, in UTC, at which the zone's clocks first reach a time."""
    return wall_clock(wall.replace(tzinfo=ZoneInfo(zone)), "UTC")


def spelled(wall: datetime, zone: str) -> str:
    """Return a time as text for a session in that zone.

    One that the clocks show twice gets the offset of the first time, where DuckDB would take the
    second. A cast to a date or a plain timestamp drops that offset.
    """
    first = wall.replace(tzinfo=ZoneInfo(zone))
    return str(first if first.timestamp() < first.replace(fold=1).timestamp() else wall)
