"""Turns the engine's errors into Dagster's, with the message and without the engine's frames."""

from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from rocky_engine import api


@contextmanager
def as_definition_error() -> Iterator[None]:
    try:
        yield
    except api.RockyError as error:
        raise dg.DagsterInvalidDefinitionError(str(error)) from None


@contextmanager
def as_failure() -> Iterator[None]:
    try:
        yield
    except api.RockyError as error:
        raise dg.Failure(str(error)) from None
