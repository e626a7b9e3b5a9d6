"""What schedulers store about a pipeline: its pause, cursor and claims. None of it is swept."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from enum import StrEnum

from pydantic import Field
from sqlalchemy import ColumnElement, Connection, select

from rocky_engine.documents import Value
from rocky_engine.errors import StateError
from rocky_engine.state.address import StoreAddress
from rocky_engine.state.errors import Fault, ServerError, StoreBusy
from rocky_engine.state.records import RunStatus
from rocky_engine.state.statements import put_rows
from rocky_engine.state.store import Store, StoreAbsent, read_store
from rocky_engine.state.tables import runs
from rocky_engine.state.tables import schedule_claims as claims
from rocky_engine.state.tables import schedule_cursors as cursors
from rocky_engine.state.tables import schedule_holds as holds


class ScheduleCursor(Value):
    """How far `rocky tick` has come with a pipeline."""

    # These four times are on the tick's clock, which `--now` can set.
    anchor: datetime | None = None  # cron occurrences up to here are dealt with
    last_fire: datetime | None = None
    evaluated_at: datetime | None = None
    attempt_at: datetime | None = None
    outcome: str | None = None
    failures: int = 0
    settled_at: datetime | None = None  # when that attempt ended, on the real clock


class ClaimState(StrEnum):
    SUBMITTED = "submitted"
    RELEASED = "released"  # the demand may be claimed again
    COMPLETED = "completed"


class Claim(Value):
    """A tick's record that it is running one demand, so that no other tick runs it too."""

    pipeline: str
    source: str
    demand_key: str  # a webhook demand's uid, or else `logical_ts`
    logical_ts: datetime
    state: ClaimState
    submission_id: str
    attempts: int
    outcome: str | None = None
    hostname: str
    claimed_at: datetime
    heartbeat_at: datetime


class ScheduleState(Value):
    cursor: ScheduleCursor = Field(default_factory=ScheduleCursor)
    is_paused: bool = False
    in_flight: Claim | None = None
    claims: tuple[Claim, ...] = ()  # newest first


class ScheduleRecords:
    """Reads and writes one pipeline's scheduling records, inside one transaction."""

    def __init__(self, connection: Connection, pipeline: str) -> None:
        self._connection = connection
        self.pipeline = pipeline

    def state(self, claims: int = 0) -> ScheduleState:
        return ScheduleState(
            cursor=self.cursor(),
            is_paused=self.is_paused(),
            in_flight=self.in_flight(),
            claims=tuple(self._claims(limit=claims)) if claims else (),
        )

    def is_paused(self) -> bool:
        query = select(holds.c.pipeline).where(holds.c.pipeline == self.pipeline)
        return self._connection.scalar(query) is not None

    def set_paused(self, paused: bool) -> bool:
        """Pause or resume the schedule, and return whether that changed anything."""
        if paused == self.is_paused():
            return False
        if paused:
            row = {"pipeline": self.pipeline, "held_at": datetime.now(UTC)}
            self._connection.execute(holds.insert(), row)
        else:
            self._connection.execute(holds.delete().where(holds.c.pipeline == self.pipeline))
        return True

    def cursor(self) -> ScheduleCursor:
        query = select(cursors).where(cursors.c.pipeline == self.pipeline)
        return ScheduleCursor.model_validate(
            dict(self._connection.execute(query).mappings().first() or {})
        )

    def put_cursor(self, cursor: ScheduleCursor) -> None:
        put_rows(self._connection, cursors, [cursor.model_dump() | {"pipeline": self.pipeline}])

    def in_flight(self) -> Claim | None:
        return next(self._claims(claims.c.state == ClaimState.SUBMITTED), None)

    def claim(self, source: str, key: str) -> Claim | None:
        return next(self._claims(claims.c.source == source, claims.c.demand_key == key), None)

    def put_claim(self, claim: Claim) -> None:
        put_rows(self._connection, claims, [claim.model_dump()])

    def forget_claims(self, before: datetime) -> None:
        over = (claims.c.heartbeat_at < before, claims.c.state != ClaimState.SUBMITTED)
        self._connection.execute(claims.delete().where(claims.c.pipeline == self.pipeline, *over))

    def run_statuses(self, submission_id: str) -> list[RunStatus | None]:
        """Return the status of each run of a submission, newest first. None means not ended."""
        query = select(runs.c.status).where(runs.c.submission_id == submission_id)
        return list(self._connection.scalars(query.order_by(runs.c.id.desc())))

    def _claims(self, *where: ColumnElement[bool], limit: int = 1) -> Iterator[Claim]:
        query = select(claims).where(claims.c.pipeline == self.pipeline, *where)
        rows = self._connection.execute(query.order_by(claims.c.claimed_at.desc()).limit(limit))
        return (Claim.model_validate(dict(row)) for row in rows.mappings().all())


@contextmanager
def schedule_records(store: Store, pipeline: str) -> Iterator[ScheduleRecords]:
    with store.transaction() as connection:
        yield ScheduleRecords(connection, pipeline)


def read_schedule_state(address: StoreAddress, pipeline: str, claims: int = 0) -> ScheduleState:
    try:
        with read_store(address) as store, schedule_records(store, pipeline) as records:
            return records.state(claims)
    except StoreAbsent:
        return ScheduleState()


def is_busy(error: StateError) -> bool:
    """Return whether another process held the store for longer than this one would wait."""
    if isinstance(error, ServerError):
        return error.fault is Fault.LOCKED
    return isinstance(error, StoreBusy)
