"""Partitions of time and their keys. Both go by the clock of the model's time zone."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from rocky_engine.adapters.facts import Interval
from rocky_engine.sql.wall_clock import instant


class Grain(StrEnum):
    YEAR = "year"
    MONTH = "month"
    DAY = "day"
    HOUR = "hour"


_KEY = re.compile(r"(\d{4})(?:-(\d\d)(?:-(\d\d)(?:T(\d\d))?)?)?", re.ASCII)
_KEY_LENGTHS = {Grain.YEAR: 4, Grain.MONTH: 7, Grain.DAY: 10, Grain.HOUR: 13}


@dataclass(frozen=True, order=True)
class Partition:
    start: datetime  # without a zone
    grain: Grain

    @classmethod
    def parse(cls, key: str) -> "Partition":
        """Return the partition that has this key. The key's form gives the grain."""
        match = _KEY.fullmatch(key)
        if not match:
            raise ValueError(
                f"{key!r} is not a partition key; write 2027, 2027-02, 2027-02-03 or 2027-02-03T09"
            )
        given = [int(part) for part in match.groups() if part is not None]
        year, month, day, hour = given + [0, 1, 1, 0][len(given) :]
        try:
            if not 1000 <= year < 9999:
                raise ValueError("the year is out of range")
            return cls(datetime(year, month, day, hour), list(Grain)[len(given) - 1])
        except ValueError as error:
            raise ValueError(f"{key!r} is not a partition key: {error}") from None

    @classmethod
    def at(cls, moment: datetime, grain: Grain) -> "Partition":
        return cls.parse(moment.isoformat()[: _KEY_LENGTHS[grain]])

    @property
    def key(self) -> str:
        return self.start.isoformat()[: _KEY_LENGTHS[self.grain]]

    @property
    def end(self) -> datetime:
        """The first moment after it."""
        if self.grain is Grain.YEAR:
            return self.start.replace(year=self.start.year + 1)
        if self.grain is Grain.MONTH:
            return (self.start + timedelta(days=31)).replace(day=1)
        return self.start + timedelta(hours=1 if self.grain is Grain.HOUR else 24)

    def in_utc(self, zone: str) -> Interval:
        """Return the time that it covers, as a partition in this zone."""
        return Interval(instant(self.start, zone), instant(self.end, zone))

    @property
    def previous(self) -> "Partition":
        return Partition.at(self.start - timedelta(hours=1), self.grain)


def overlapping(start: datetime, end: datetime, grain: Grain) -> Iterator[Partition]:
    """The partitions that share a moment with the time from `start` until before `end`."""
    partition = Partition.at(start, grain)
    while partition.start < end:
        yield partition
        partition = Partition(partition.end, grain)
