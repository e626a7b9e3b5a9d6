"""What every sensor needs of a tick."""

from typing import TYPE_CHECKING, TypeVar

import dagster as dg
from pydantic import BaseModel, ValidationError

if TYPE_CHECKING:
    from dagster._core.definitions.assets.graph.asset_graph import AssetGraph

C = TypeVar("C", bound=BaseModel)

_NAMED = 5


def read_cursor(context: dg.SensorEvaluationContext, kind: type[C]) -> C | None:
    """A cursor can be edited in the UI. One that cannot be read counts as none."""
    try:
        return kind.model_validate_json(context.cursor) if context.cursor else None
    except ValidationError:
        context.log.warning("the cursor cannot be read, so the sensor starts afresh")
        return None


def asset_graph(context: dg.SensorEvaluationContext) -> "AssetGraph":
    """The assets as they were loaded, the user's own among them."""
    if context.repository_def is None:
        raise dg.DagsterInvariantViolationError(
            "this sensor needs the assets: pass `definitions` to build_sensor_context"
        )
    return context.repository_def.asset_graph


def listed(names: list[str]) -> str:
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more
