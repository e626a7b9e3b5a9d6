"""How far a model's latest build lies from its recent ones."""

from collections.abc import Sequence
from statistics import fmean, pstdev

from rocky_engine.documents import Value
from rocky_engine.state.records import Execution

DEFAULT_WINDOW = 20

# Health falls in a straight line between these two z-scores.
_HEALTHY_Z = 2
_UNHEALTHY_Z = 6


class Spread(Value):
    mean: float
    std_dev: float
    latest_z_score: float | None = None


class RollingStats(Value):
    window: int
    samples: int
    health_score: float
    duration_ms: Spread
    rows_affected: Spread


def rolling_stats(successes: Sequence[Execution], window: int) -> RollingStats:
    """`successes` are those in the window, newest first."""
    durations = _spread([each.duration_ms for each in successes])
    rows = _spread([each.rows_affected for each in successes if each.rows_affected is not None])
    worst = max(abs(spread.latest_z_score or 0) for spread in (durations, rows))
    penalty = (worst - _HEALTHY_Z) / (_UNHEALTHY_Z - _HEALTHY_Z)
    return RollingStats(
        window=window,
        samples=len(successes),
        health_score=1 - min(max(penalty, 0), 1),
        duration_ms=durations,
        rows_affected=rows,
    )


def _spread(values: list[int]) -> Spread:
    if not values:
        return Spread(mean=0, std_dev=0)
    mean, deviation = fmean(values), pstdev(values)
    z_score = (values[0] - mean) / deviation if deviation else None
    return Spread(mean=mean, std_dev=deviation, latest_z_score=z_score)
