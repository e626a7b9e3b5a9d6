"""How old a model's data may get."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, PositiveInt, model_validator

from rocky_engine.moments import UNIT_SECONDS
from rocky_engine.settings import Identifier, Settings
from rocky_engine.severity import CheckSeverity


def _seconds(text: object) -> int:
    match = re.fullmatch(r"([0-9]{1,6}) ?([smhdw])", text) if isinstance(text, str) else None
    if not match:
        raise ValueError('write a whole number and s, m, h, d or w, such as "6h"')
    return int(match[1]) * UNIT_SECONDS[match[2]]


Seconds = Annotated[PositiveInt, BeforeValidator(_seconds)]


class Freshness(Settings):
    time_column: Identifier | None = None  # what the lag of the data is measured by
    warn_after: Seconds | None = None
    error_after: Seconds | None = None
    # The older way to say the same: one limit, and how much it matters.
    max_lag_seconds: PositiveInt | None = None
    severity: CheckSeverity = CheckSeverity.WARNING

    @classmethod
    def normalize(cls, table: dict[str, Any]) -> dict[str, Any]:
        if "expected_lag_seconds" in table and "max_lag_seconds" in table:
            raise ValueError("`expected_lag_seconds` is another name for `max_lag_seconds`")
        return {key.replace("expected_lag_", "max_lag_"): value for key, value in table.items()}

    @model_validator(mode="after")
    def _check_order(self) -> "Freshness":
        warning, error = map(self.limits.get, (CheckSeverity.WARNING, CheckSeverity.ERROR))
        if warning and error and warning > error:
            raise ValueError("the limit for a warning is above the limit for an error")
        return self

    @property
    def limits(self) -> dict[CheckSeverity, int]:
        """The lag, in seconds, past which each severity applies."""
        given = [
            (self.severity, self.max_lag_seconds),
            (CheckSeverity.WARNING, self.warn_after),
            (CheckSeverity.ERROR, self.error_after),
        ]
        return {severity: seconds for severity, seconds in given if seconds}
