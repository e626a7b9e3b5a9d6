"""The queue of webhook demands: one file for each, which outlives the process that accepted it."""

import os
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from blake3 import blake3
from filelock import FileLock
from pydantic import AwareDatetime, Field, ValidationError

from rocky_engine.documents import Document, Value
from rocky_engine.errors import RockyError
from rocky_engine.hashing import digest

_DEDUP_SECONDS = 24 * 3600
_LOCK_SECONDS = 10
_DONE = ".done"
_TEMPORARY = ".tmp-"
_CORRUPT = re.compile(r"\.corrupt-\d+$")


class SpoolError(RockyError):
    """The spool is there, and cannot be read or written."""


class Delivery(Value):
    demand_uid: str = Field(pattern=r"^[\w-]{1,64}$")
    pipeline: str
    kind: Literal["id", "body"]
    token: str  # the sender's text
    received_at: AwareDatetime
    body_hash: str


@dataclass(frozen=True)
class SpoolEntry:
    file: str
    delivery: Delivery


class BadEntry(Value):
    file: str
    reason: Literal["unreadable", "malformed", "bad_timestamp"]
    detail: str


@dataclass(frozen=True)
class SpoolListing:
    entries: list[SpoolEntry]  # oldest first
    bad: list[BadEntry]
    corrupt: int  # set aside earlier


class SpoolCounts(Value):
    pending: int
    skipped: int
    corrupt: int


class SpoolReport(Document):
    command: str = "state-schedule-spool"
    spool_path: str
    pending: tuple[Delivery, ...]
    skipped: tuple[BadEntry, ...]
    counts: SpoolCounts


class Spool:
    def __init__(self, project_root: Path) -> None:
        self.folder = project_root / ".rocky" / "pending-demands"

    def accept(self, pipeline: str, delivery_id: str | None, body: bytes) -> Delivery | None:
        """Queue a delivery and return it, or None for a duplicate. Either is on disk by then."""
        body_hash = blake3(body).hexdigest()
        delivery = Delivery(
            demand_uid=str(uuid.uuid4()),
            pipeline=pipeline,
            kind="id" if delivery_id else "body",
            token=delivery_id or body_hash,
            received_at=datetime.now(UTC),
            body_hash=body_hash,
        )
        file = self.folder / digest(pipeline, delivery.kind, delivery.token)
        with self._locked():
            self.folder.mkdir(exist_ok=True)
            is_new = not _is_recent(_done_file(file)) and self._link(delivery, file)
            # For a duplicate too: whoever linked the first may have been killed before this.
            for folder in (self.folder, *self.folder.parents[:2]):
                _sync(folder)
        return delivery if is_new else None

    def read(self) -> SpoolListing:
        names = self._names()
        found = [self._entry(name) for name in names if _is_entry(name)]
        entries = [entry for entry in found if isinstance(entry, SpoolEntry)]
        entries.sort(key=lambda entry: (entry.delivery.received_at, entry.delivery.demand_uid))
        bad = [entry for entry in found if isinstance(entry, BadEntry)]
        return SpoolListing(entries, bad, sum(bool(_CORRUPT.search(name)) for name in names))

    def report(self) -> SpoolReport:
        listing = self.read()
        return SpoolReport(
            spool_path=str(self.folder),
            pending=tuple(entry.delivery for entry in listing.entries),
            skipped=tuple(listing.bad),
            counts=SpoolCounts(
                pending=len(listing.entries), skipped=len(listing.bad), corrupt=listing.corrupt
            ),
        )

    def settle(self, entry: SpoolEntry) -> None:
        """Take a delivery that has had its run out of the queue.

        One with an id leaves a `.done` file, which marks the same id as a duplicate for a day.
        """
        file = self.folder / entry.file
        with self._locked():
            # Another may have settled it, and the same body may have been accepted since.
            if self._entry(entry.file) != entry:
                return
            if entry.delivery.kind == "id":
                os.utime(file)
                file.replace(_done_file(file))
            else:
                file.unlink()
            _sync(self.folder)

    def tidy(self, listing: SpoolListing) -> list[BadEntry]:
        """Delete what has expired, and set aside and return the entries that will never parse."""
        corrupt = [bad for bad in listing.bad if bad.reason != "unreadable"]
        leftovers = [n for n in self._names() if n.endswith(_DONE) or n.startswith(_TEMPORARY)]
        with self._explained("read"):
            expired = [name for name in leftovers if not _is_recent(self.folder / name)]
        if corrupt or expired:
            with self._locked():
                for bad in corrupt:
                    if self._entry(bad.file) == bad:
                        aside = f"{bad.file}.corrupt-{int(time.time())}"
                        (self.folder / bad.file).replace(self.folder / aside)
                for name in expired:
                    if not _is_recent(self.folder / name):
                        (self.folder / name).unlink(missing_ok=True)
        return corrupt

    def _link(self, delivery: Delivery, file: Path) -> bool:
        """Write the delivery's file atomically, or return False if a valid one is there."""
        if os.path.lexists(file):
            if isinstance(self._entry(file.name), SpoolEntry):
                return False
            # To call it a duplicate would promise a run that this file will never get.
            file.replace(f"{file}.corrupt-{int(time.time())}")
        temporary = self.folder / f"{_TEMPORARY}{delivery.demand_uid}"
        try:
            with temporary.open("xb") as stream:
                stream.write(delivery.model_dump_json().encode())
                stream.flush()
                os.fsync(stream.fileno())
            file.hardlink_to(temporary)
        except FileExistsError:
            return False
        finally:
            temporary.unlink(missing_ok=True)
        return True

    def _names(self) -> list[str]:
        with self._explained("read"):
            try:
                return sorted(file.name for file in self.folder.iterdir())
            except FileNotFoundError:
                # A link to nowhere, such as to a volume that is not mounted, is not an absence.
                if any(
                    p.is_symlink() and not p.exists() for p in (self.folder, self.folder.parent)
                ):
                    raise
                return []

    def _entry(self, name: str) -> SpoolEntry | BadEntry | None:
        """Return what a file holds, or None if it has just been settled."""
        file = self.folder / name
        try:
            return SpoolEntry(name, Delivery.model_validate_json(file.read_bytes()))
        except OSError as error:
            if isinstance(error, FileNotFoundError) and not file.is_symlink():
                return None
            return BadEntry(file=name, reason="unreadable", detail=str(error.strerror))
        except ValidationError as error:
            problems = error.errors()
            place, text = ".".join(map(str, problems[0]["loc"])), problems[0]["msg"]
            of_time = all(p["loc"] == ("received_at",) and p["type"] != "missing" for p in problems)
            return BadEntry(
                file=name,
                reason="bad_timestamp" if of_time else "malformed",
                detail=f"{place}: {text}" if place else text,
            )

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Hold the spool's lock, or a duplicate could slip in while a file becomes `.done`."""
        lock = FileLock(self.folder.with_suffix(".lock"), timeout=_LOCK_SECONDS)
        with self._explained("write to"), lock.acquire(poll_interval=0.005):
            yield

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = error.strerror or "it is locked"
            raise SpoolError(
                f"cannot {verb} the webhook spool {self.folder}: {cause}",
                hint="make it a folder that this user can read and write",
            ) from None


def _is_entry(name: str) -> bool:
    return not (name.startswith(".") or name.endswith(_DONE) or _CORRUPT.search(name))


def _done_file(file: Path) -> Path:
    return file.with_name(file.name + _DONE)


def _is_recent(file: Path) -> bool:
    with suppress(FileNotFoundError):
        return time.time() - file.stat().st_mtime < _DEDUP_SECONDS
    return False


def _sync(folder: Path) -> None:
    if os.name == "nt":  # it cannot open a folder, and journals names by itself
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
