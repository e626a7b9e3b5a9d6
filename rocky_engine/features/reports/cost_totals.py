"""Adds up recorded work, and what skipping saved, at today's prices."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Any, TypeVar

from rocky_engine.adapters.pricing import Prices
from rocky_engine.documents import Value
from rocky_engine.state.spend import Spend

N = TypeVar("N", int, float)

_NO_TENANT = "<unattributed>"


class Dimension(StrEnum):
    TENANT = "tenant"
    MODEL = "model"


class Totals(Value):
    total_duration_ms: int
    total_compute_seconds: float
    total_cost_usd: float | None  # of the models that have a price
    total_bytes_scanned: int | None
    total_bytes_written: int | None


class Savings(Value):
    """The builds that skips stood in for, less the time that the gate took to decide."""

    skips: int
    avoided_ms: int
    probe_ms: int
    net_ms: int
    avoided_usd: float | None
    net_usd: float | None


def grouped(spent: Iterable[Spend], by: Dimension) -> list[tuple[str, list[Spend]]]:
    groups: dict[str, list[Spend]] = defaultdict(list)
    for each in spent:
        groups[each.model_name if by is Dimension.MODEL else each.tenant or _NO_TENANT].append(each)
    return sorted(groups.items())


def totals_of(spent: Sequence[Spend], prices: Prices) -> dict[str, Any]:
    """The fields of `Totals`."""
    built = [each for each in spent if each.executions]
    duration_ms = sum(each.duration_ms for each in built)
    costs = [prices.cost(each.duration_ms, each.bytes_scanned) for each in built]
    return {
        "total_duration_ms": duration_ms,
        "total_compute_seconds": duration_ms / 1000,
        # Building nothing is free under any formula, and unpriced without one.
        "total_cost_usd": _sum_known(costs) if built else prices.cost(0, 0),
        "total_bytes_scanned": _sum_known(each.bytes_scanned for each in built),
        "total_bytes_written": _sum_known(each.bytes_written for each in built),
    }


def savings_of(spent: Sequence[Spend], prices: Prices) -> Savings | None:
    probing = _sum_known(each.probe_ms for each in spent)
    if probing is None:
        return None
    avoided = sum(each.saved_ms for each in spent)
    gross, overhead = prices.cost(avoided), prices.cost(probing)
    return Savings(
        skips=sum(each.skips for each in spent),
        avoided_ms=avoided,
        probe_ms=probing,
        net_ms=avoided - probing,
        avoided_usd=gross,
        net_usd=None if gross is None or overhead is None else gross - overhead,
    )


def _sum_known(values: Iterable[N | None]) -> N | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None
