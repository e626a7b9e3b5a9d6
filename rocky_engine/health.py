"""What a check of `rocky doctor` has to say."""

from dataclasses import dataclass
from enum import StrEnum

from rocky_engine.errors import RockyError


class Health(StrEnum):
    """From best to worst."""

    HEALTHY = "healthy"
    WARNING = "warning"
    CRITICAL = "critical"


@dataclass(frozen=True)
class HealthFinding:
    status: Health
    message: str
    suggestion: str | None = None

    @classmethod
    def of(cls, error: RockyError, status: Health = Health.CRITICAL) -> "HealthFinding":
        return cls(status, error.headline, error.hint)
