"""How models and sources appear as assets."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import dagster as dg

_VALID_TAG = re.compile(r"[A-Za-z0-9_.-]{0,63}")


@dataclass(frozen=True, kw_only=True)
class RockySource:
    """A table that models read and no model writes."""

    catalog: str
    schema: str
    table: str

    @property
    def name(self) -> str:
        return self.table


@dataclass(frozen=True, kw_only=True)
class RockyModel:
    """A model. Its table is the configured one, whatever target the project writes to."""

    name: str
    catalog: str
    schema: str
    table: str
    path: Path
    sql: str
    strategy: str
    description: str | None
    group: str | None
    tags: Mapping[str, str]
    definition_key: str


class RockyTranslator:
    """Subclass this to change keys, groups or anything else about the assets.

    Example::

        class ShortKeys(RockyTranslator):
            def get_asset_spec(self, node):
                return super().get_asset_spec(node).replace_attributes(key=node.name)
    """

    def get_asset_spec(self, node: RockyModel | RockySource) -> dg.AssetSpec:
        """The spec of one model or source. Its dependencies are added afterwards."""
        parts = [node.catalog, node.schema, node.table]
        key = dg.AssetKey([re.sub(r"[^A-Za-z0-9_-]", "_", part) for part in parts])
        metadata = {"dagster/table_name": ".".join(parts)}
        group = re.sub(r"[^A-Za-z0-9_]", "_", node.schema)
        if isinstance(node, RockySource):
            return dg.AssetSpec(key, group_name=group, kinds={"duckdb"}, metadata=metadata)
        return dg.AssetSpec(
            key,
            description=node.description,
            group_name=node.group or group,
            kinds={"sql", "duckdb"},
            code_version=node.definition_key,
            metadata=metadata,
            # Dagster allows fewer characters in a tag than a sidecar does.
            tags={
                name: value
                for name, value in node.tags.items()
                if name and _VALID_TAG.fullmatch(name) and _VALID_TAG.fullmatch(value)
            },
        )
