"""What each ratio should be."""

from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.speed.timing import Timings


class Target(NamedTuple):
    ours: str
    others: tuple[str, ...]  # their times are added up
    at_most: float | None = None
    times_faster: float | None = None


TARGETS = (
    Target("wide full", ("wide floor",), at_most=2),
    Target("wide full", ("dbt full",), times_faster=8),
    Target("wide full", ("sqlmesh full",)),
    Target("wide content", ("wide floor",), at_most=2.5),
    Target("deep content", ("deep floor",), at_most=1.4),
    Target("wide unchanged", ("wide floor",), at_most=0.3),
    Target("wide unchanged", ("dbt unchanged",), times_faster=6),
    Target("wide unchanged", ("sqlmesh unchanged",)),
    Target("deep unchanged", ("deep floor",), at_most=0.12),
    Target("wide defer", ("dbt defer",), times_faster=6),
    Target("wide compile", ("dbt parse",), times_faster=4),
    Target("dagster rocky", ("dagster-dbt",), times_faster=4),
    Target("dagster rocky", ("dagster floor", "dagster bare"), at_most=1.3),
    Target("load first", ("load bare",), at_most=3),
    Target("load again", ("load bare",), at_most=3),
    Target("huge compile", ("wide compile",), at_most=12),
    Target("huge unchanged", ("wide unchanged",), at_most=12),
    Target("--version", ("python",), at_most=5),
    Target("--help", ("python",), at_most=5),
)


def report(timings: Timings) -> Iterator[str]:
    yield "| Process | Runs | Median, s | Range, s | Peak, MB |\n|---|---:|---:|---|---:|"
    for name, times in timings.seconds.items():
        middle, span = timings.median([name]), f"{min(times):.2f} to {max(times):.2f}"
        yield f"| {name} | {len(times)} | {middle:.3f} | {span} | {timings.megabytes[name]:.0f} |"
    yield "\n| Process | Against | Measured | Target | Met |\n|---|---|---|---|---|"
    for target in TARGETS:
        if all(name in timings.seconds for name in (target.ours, *target.others)):
            ratio = timings.median([target.ours]) / timings.median(target.others)
            yield f"| {target.ours} | {' + '.join(target.others)} | {_judged(target, ratio)} |"


def _judged(target: Target, ratio: float) -> str:
    if target.at_most:
        return f"{ratio:.2f} times | {target.at_most} | {_yes(ratio <= target.at_most)}"
    met = _yes(1 / ratio >= target.times_faster) if target.times_faster else ""
    return f"{1 / ratio:.1f} times faster | {target.times_faster or ''} | {met}"


def _yes(is_met: bool) -> str:
    return "yes" if is_met else "no"
