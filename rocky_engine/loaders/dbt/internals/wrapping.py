"""Replaces a part of dbt for a while."""

from collections.abc import Callable
from contextlib import (
    AbstractContextManager,
)
from typing import Any
from unittest.mock import patch


def wrapped(owner: Any, name: str, wrapper: Callable[..., Any]) -> AbstractContextManager[Any]:
    """Replace a method with `wrapper`, which gets the original before its own arguments."""
    original = getattr(owner, name)
    return patch.object(owner, name, lambda *args, **named: wrapper(original, *args, **named))
