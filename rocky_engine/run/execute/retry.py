"""Repeats what failed for a passing reason. A build is safe to repeat."""

from collections.abc import Callable
from threading import Event
from typing import TypeVar

from rocky_engine.errors import FailureKind, WarehouseError
from rocky_engine.model.config import Resilience

T = TypeVar("T")


def with_retries(
    attempt: Callable[[], T],
    config: Resilience,
    cancel: Event,
    on_retry: Callable[[WarehouseError], None],
) -> T:
    pause_ms: float = config.initial_backoff_ms
    for _ in range(config.transient_max_retries if config.enabled else 0):
        try:
            return attempt()
        except WarehouseError as error:
            if error.kind is not FailureKind.TRANSIENT:
                raise
            on_retry(error)
            if cancel.wait(min(pause_ms, config.max_backoff_ms) / 1000):
                raise
            pause_ms *= config.backoff_multiplier
    return attempt()
