"""What a model asks for that its warehouse cannot give."""

from collections.abc import Iterator

from rocky_engine.adapters.capabilities import Capability
from rocky_engine.errors import ProjectError
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.model.model import Model

_NEEDS = {
    "materialized_view": Capability.MATERIALIZED_VIEWS,
    "dynamic_table": Capability.DYNAMIC_TABLES,
    "content_addressed": Capability.LOCAL_ENGINE,
}


def unsupported(pipeline: Pipeline, model: Model) -> Iterator[ProjectError]:
    kind = model.strategy.type
    try:
        if kind in _NEEDS:
            pipeline.adapter.require(_NEEDS[kind], f"the {kind!r} strategy")
    except ProjectError as error:
        yield error
    if not model.target.catalog and not model.is_ephemeral:
        key = "project_id" if pipeline.adapter.type == "bigquery" else "database"
        yield ProjectError(
            "its target has no catalog",
            hint=f"set `{key}` under [adapter], or `catalog` under [target]",
        )
