"""What the standalone scheduler remembers of a pipeline. No sweep removes any of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from enum import StrEnum

from pydantic import Field
from sqlalchemy import ColumnElement, Connection, select

from rocky_engine.documents import Value
from rocky_engine.errors import StateError
from rocky_engine.state import holds
from rocky_engine.state.address import StoreAddress
from rocky_engine.state.errors import Fault, ServerError, StoreBusy
from rocky_engine.state.records import RunStatus
from rocky_engine.state.statements import put_rows
from rocky_engine.state.store import Store, StoreAbsent, read_store
from rocky_engine.state.tables import runs
from rocky_engine.state.tables import schedule_claims as claims
from rocky_engine.state.tables import schedule_cursors as cursors


class Cursor(Value):
    # These four follow `tick --now`.
    anchor: datetime | None = None
    last_fire: datetime | None = None
    evaluated_at: datetime | None = None
    attempt_at: datetime | None = None
    outcome: str | None = None
    failures: int = 0
    settled_at: datetime | None = None  # the end of that attempt by the clock, as the ledger has


class ClaimState(StrEnum):
    SUBMITTED = "submitted"
    RELEASED = "released"  # the demand may be claimed again
    COMPLETED = "completed"


class Claim(Value):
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


class SubmittedRun(Value):
    status: RunStatus | None  # None until it ends, and for ever if it is killed


class ScheduleState(Value):
    cursor: Cursor = Field(default_factory=Cursor)
    is_held: bool = False
    in_flight: Claim | None = None
    claims: tuple[Claim, ...] = ()  # newest first


class Book:
    """One pipeline's records, inside one transaction."""

    def __init__(self, connection: Connection, pipeline: str) -> None:
        self._connection = connection
        self.pipeline = pipeline

    def standing(self, claims: int = 0) -> ScheduleState:
        return ScheduleState(
            cursor=self.cursor(),
            is_held=self.is_held(),
            in_flight=self.in_flight(),
            claims=tuple(self._claims(limit=claims)) if claims else (),
        )

    def is_held(self) -> bool:
        return holds.is_held(self._connection, self.pipeline)

    def cursor(self) -> Cursor:
        query = select(cursors).where(cursors.c.pipeline == self.pipeline)
        return Cursor.model_validate(dict(self._connection.execute(query).mappings().first() or {}))

    def put_cursor(self, cursor: Cursor) -> None:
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

    def run_of(self, submission_id: str) -> SubmittedRun | None:
        query = select(runs.c.status).where(runs.c.submission_id == submission_id)
        row = self._connection.execute(query.order_by(runs.c.id.desc())).first()
        return SubmittedRun(status=row.status) if row else None

    def _claims(self, *where: ColumnElement[bool], limit: int = 1) -> Iterator[Claim]:
        query = select(claims).where(claims.c.pipeline == self.pipeline, *where)
        rows = self._connection.execute(query.order_by(claims.c.claimed_at.desc()).limit(limit))
        return (Claim.model_validate(dict(row)) for row in rows.mappings().all())


@contextmanager
def open_book(store: Store, pipeline: str) -> Iterator[Book]:
    with store.transaction() as connection:
        yield Book(connection, pipeline)


def read_standing(address: StoreAddress, pipeline: str, claims: int = 0) -> ScheduleState:
    try:
        with read_store(address) as store, open_book(store, pipeline) as book:
            return book.standing(claims)
    except StoreAbsent:
        return ScheduleState()


def is_busy(error: StateError) -> bool:
    """Whether another process held the store for longer than this one would wait."""
    if isinstance(error, ServerError):
        return error.fault is Fault.LOCKED
    return isinstance(error, StoreBusy)
