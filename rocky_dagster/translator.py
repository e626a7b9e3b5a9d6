"""How models, seeds and sources appear as assets."""

import re
import warnings
from collections.abc import Callable, Iterable
from datetime import timedelta
from pathlib import Path
from typing import Any

import dagster as dg

from rocky_dagster.checks import DBT_ID
from rocky_dagster.dbt import dbt_spec, moved_spec
from rocky_dagster.markdown import as_code, as_text
from rocky_dagster.metadata import COLUMN_SCHEMA
from rocky_engine.api import RockyColumn, RockyModel, RockySeed, RockySource

_NOT_IN_KEY = re.compile(r"[^A-Za-z0-9_-]")
_VALID_TAG = re.compile(r"[A-Za-z0-9_.-]{0,63}")
_EMAIL = re.compile(r"[A-Za-z0-9._%+-]+@[A-Za-z0-9.-]+\.[A-Za-z]{2,7}")
_SHORTEST_WINDOW = timedelta(minutes=1)  # Dagster's limit


class RockyTranslator:
    """Subclass this to change keys, groups or anything else about the assets.

    Args:
        quality_checks: Whether every table, or none, gets the `quality` asset check. By default
            those do that have another check, not counting dbt's tests: each one adds to the time
            that Dagster takes.

    Example::

        class ShortKeys(RockyTranslator):
            def get_asset_spec(self, node):
                key = [node.schema, node.table]
                return super().get_asset_spec(node).replace_attributes(key=key)
    """

    quality_checks: bool | None = None

    def __init__(self, *, quality_checks: bool | None = None) -> None:
        self.quality_checks = quality_checks

    def get_asset_spec(self, node: RockyModel | RockySource) -> dg.AssetSpec:
        """The spec of one node. Dependencies, column lineage and partitions are added later."""
        parts = [node.catalog, node.schema, node.table]
        key = plain_key(parts)
        if isinstance(node, RockySource) and node.has_namesake:
            key = dg.AssetKey([_NOT_IN_KEY.sub(lambda c: f"u{ord(c[0]):04x}", p) for p in parts])
        metadata: dict[str, Any] = {"dagster/table_name": ".".join(parts)}
        group = re.sub(r"[^A-Za-z0-9_]", "_", node.schema)
        if node.columns:
            # dbt's descriptions are Markdown, and ours are plain text.
            columns = [_column(column, str if node.dbt else as_text) for column in node.columns]
            metadata[COLUMN_SCHEMA] = dg.TableSchema(columns)
        if isinstance(node, RockyModel):
            metadata["rocky/strategy"] = node.strategy
        if node.dbt:
            return dbt_spec(node, node.dbt).replace_attributes(
                metadata=metadata | {DBT_ID: node.dbt.unique_id} | _link(node.dbt.path)
            )
        if isinstance(node, RockySeed):
            return dg.AssetSpec(
                key,
                description=as_text(f"The seed {node.path.name}."),
                group_name=group,
                kinds={"csv", node.warehouse},
                code_version=node.definition_key,
                metadata=metadata | _link(node.path),
            )
        if isinstance(node, RockySource):
            about = f"The table {node.schema}.{node.table}, which models read and none writes."
            return dg.AssetSpec(
                key,
                description=as_text(about),
                group_name=group,
                kinds={node.warehouse},
                metadata=metadata,
            )
        summary = node.description or f"The {node.strategy.replace('_', ' ')} model {node.name}."
        spec = dg.AssetSpec(
            key,
            description=f"{as_text(summary)}\n\n{as_code(node.sql, 'sql')}",
            group_name=node.group or group,
            kinds={"sql", node.warehouse},
            code_version=node.definition_key,
            metadata=metadata | _link(node.path),
            owners=_owners(node.tags.get("owner", "")),
            freshness_policy=_freshness_policy(node),
            # Dagster allows fewer characters in a tag than a sidecar does.
            tags={
                name: value
                for name, value in node.tags.items()
                if name and _VALID_TAG.fullmatch(name) and _VALID_TAG.fullmatch(value)
            },
        )
        return moved_spec(spec, dbt_spec(node, node.as_dbt)) if node.as_dbt else spec


def plain_key(parts: Iterable[str]) -> dg.AssetKey:
    return dg.AssetKey([_NOT_IN_KEY.sub("_", part) for part in parts])


def _link(path: Path) -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        reference = dg.LocalFileCodeReference(file_path=str(path), line_number=1, label=path.name)
        links = dg.CodeReferencesMetadataValue(code_references=[reference])
    return {"dagster/code_references": links}


def _column(column: RockyColumn, as_markdown: Callable[[str], str]) -> dg.TableColumn:
    label = {"classification": column.classification} if column.classification else {}
    return dg.TableColumn(
        column.name,
        column.type or "",
        description=column.description and as_markdown(column.description),
        tags=dict.fromkeys(column.tags, "") | label,
    )


def _owners(text: str) -> list[str]:
    """Return the owners as Dagster takes them: an email address, or else a team."""
    names = filter(None, (name.strip().removeprefix("team:") for name in text.split(",")))
    return [name if _EMAIL.fullmatch(name) else f"team:{name}" for name in names]


def _freshness_policy(node: RockyModel) -> dg.FreshnessPolicy | None:
    """Return the model's limits as a policy. Dagster needs one that fails, so a lone one does."""
    limits = {
        max(limit, _SHORTEST_WINDOW) for limit in (node.warn_after, node.error_after) if limit
    }
    if not limits:
        return None
    return dg.FreshnessPolicy.time_window(max(limits), min(limits) if len(limits) > 1 else None)
