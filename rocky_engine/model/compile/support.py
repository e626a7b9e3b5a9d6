"""What a model asks for that its warehouse cannot give."""

from collections.abc import Iterator

from rocky_engine.errors import ProjectError
from rocky_engine.model.manifest import Manifest
from rocky_engine.model.model import Model


def unsupported(manifest: Manifest, model: Model) -> Iterator[ProjectError]:
    strategy = model.strategy
    try:
        if strategy.needs:
            manifest.adapter.require(strategy.needs, f"the {strategy.type!r} strategy")
    except ProjectError as error:
        yield error
    if not model.target.catalog and not model.is_ephemeral:
        key = manifest.adapter.catalog_key
        yield ProjectError(
            "its target has no catalog",
            hint=f"set `{key}` under [adapter], or `catalog` under [target]",
        )
