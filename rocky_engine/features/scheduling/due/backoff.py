"""How long a pipeline rests after a scheduler's attempt went wrong."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

_FIRST_WAIT = timedelta(minutes=5)
_LONGEST_WAIT = timedelta(hours=6)
_PARTIAL_WAIT = timedelta(minutes=60)


class AttemptOutcome(StrEnum):
    SUCCESS = "success"
    PARTIAL = "partial"
    FAILURE = "failure"


@dataclass(frozen=True)
class Attempts:
    """What a scheduler remembers of its attempts.

    The ledger cannot tell: a run that is refused before it starts leaves no record there.
    """

    last_at: datetime | None = None
    last_outcome: AttemptOutcome | None = None
    consecutive_failures: int = 0

    def then(self, outcome: AttemptOutcome, at: datetime) -> "Attempts":
        failures = self.consecutive_failures + (outcome is AttemptOutcome.FAILURE)
        return Attempts(at, outcome, 0 if outcome is AttemptOutcome.SUCCESS else failures)

    @property
    def resume_at(self) -> datetime | None:
        if self.last_at is None or self.last_outcome is AttemptOutcome.SUCCESS:
            return None
        if self.last_outcome is AttemptOutcome.PARTIAL:
            return self.last_at + _PARTIAL_WAIT
        doublings = min(self.consecutive_failures - 1, 16)
        return self.last_at + min(_FIRST_WAIT * (1 << max(doublings, 0)), _LONGEST_WAIT)
