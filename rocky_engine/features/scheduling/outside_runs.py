"""Follows what runs that Dagster did not start have done with each model."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from rocky_engine.documents import Value
from rocky_engine.state.feed import Deployment, Feed, FeedCursor
from rocky_engine.state.ledger import LedgerEntry
from rocky_engine.state.records import Execution, ModelStatus
from rocky_engine.state.store import Store

_PAGE = 200
_LONG_AGO = datetime(1970, 1, 1, tzinfo=UTC)


class RunCursor(Value):
    """How far a reader has come.

    It follows executions, not runs. They are added in the order in which they end, so a run that
    is overtaken or killed needs no remembering.
    """

    mark: FeedCursor
    backlog_until: datetime  # of what ended before, only each model's last turn is news

    @classmethod
    def first(cls) -> Self:
        start = FeedCursor(row=0, at=_LONG_AGO, newest=_LONG_AGO)
        return cls(mark=start, backlog_until=datetime.now(UTC))


@dataclass(frozen=True)
class Turn:
    """One model in an outside run."""

    entry: LedgerEntry
    # What it built or vouched for, and no Dagster run has since. None stands for a whole table.
    standing: tuple[str | None, ...]
    is_overtaken: bool  # by a Dagster run, whose versions are the newer ones
    is_rechecked: bool  # a Dagster run has newer check results, even if it published nothing


def turns_after(
    store: Store, deployment: Deployment, place: RunCursor
) -> Iterator[tuple[RunCursor, Turn | None]]:
    """Each turn with the place after it. Dagster's own have no `Turn`, and only move the place."""
    feed = Feed(store, deployment)
    while page := feed.executions_after(place.mark, place.backlog_until, _PAGE):
        for mark, entry in page:
            place = RunCursor(mark=mark, backlog_until=place.backlog_until)
            yield place, None if entry.run.dagster_run_id else _turn(feed, entry)


def _turn(feed: Feed, entry: LedgerEntry) -> Turn:
    later = feed.later_in_dagster(entry.execution)
    replaced = {part for each in later for part in _parts(each)}
    standing = tuple(part for part in _parts(entry.execution) if part not in replaced)
    is_rechecked = bool(replaced) or any(each.checks for each in later)
    return Turn(entry, standing, is_overtaken=bool(replaced), is_rechecked=is_rechecked)


def _parts(execution: Execution) -> list[str | None]:
    if execution.strategy == "time_interval":
        return [key for batch in execution.partitions for key in batch.keys]
    return [] if execution.status is ModelStatus.FAILED else [None]
