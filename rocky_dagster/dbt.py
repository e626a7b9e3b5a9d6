"""How dbt's nodes appear as assets: as dagster-dbt shows them, so that they keep their history."""

import re
import textwrap
import warnings
from typing import Any, Literal

import dagster as dg
from pydantic import BaseModel, ValidationError

from rocky_engine.api import DbtProperties, RockyModel, RockySource

_VALID_TAG = re.compile(r"([A-Za-z0-9_.-]{1,63}/|dagster/kind/)?[A-Za-z0-9_.-]{1,63}")


class _Policy(BaseModel):
    type: Literal["eager", "lazy"] | None = None


class _DagsterMeta(BaseModel):
    """`meta.dagster`. Other keys may be there, for a translator of the user's."""

    asset_key: list[str] | str | None = None
    group: str | None = None
    owners: list[str] | None = None
    auto_materialize_policy: _Policy = _Policy()


def dbt_spec(node: RockyModel | RockySource, dbt: DbtProperties) -> dg.AssetSpec:
    """Return the spec without its metadata."""
    model = node if isinstance(node, RockyModel) else None
    summary = dbt.description or f"dbt {dbt.resource_type} {dbt.name}"
    code = textwrap.indent(model.sql if model else "", "    ")
    try:
        meta = _DagsterMeta.model_validate(dbt.meta.get("dagster") or {})
        return dg.AssetSpec(
            meta.asset_key or _default_key(node, dbt),
            description=f"{summary}\n\n#### Raw SQL:\n```sql\n{code}\n```",
            group_name=meta.group or (model.group if model else None),
            owners=meta.owners or [*dbt.group_emails],
            tags=dict.fromkeys(filter(_VALID_TAG.fullmatch, dbt.tags), ""),
            kinds={"dbt", node.warehouse},
            code_version=model.definition_key if model else None,
            automation_condition=_condition(meta.auto_materialize_policy),
        )
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"{'.'.join(map(str, ['meta.dagster', *first['loc'][:1]]))}: {first['msg']}"
    except dg.DagsterInvalidDefinitionError as error:
        problem = str(error)
    raise dg.DagsterInvalidDefinitionError(f"dbt {dbt.resource_type} {dbt.name}: {problem}")


def moved_spec(own: dg.AssetSpec, former: dg.AssetSpec) -> dg.AssetSpec:
    """Return a Rocky model's spec with what it had as dbt's, so that a move changes no asset."""
    tags = {**former.tags, **own.tags}
    return own.replace_attributes(
        key=former.key,
        group_name=former.group_name,
        owners=own.owners or former.owners,
        tags={name: value for name, value in tags.items() if not name.startswith("dagster/kind/")},
        automation_condition=former.automation_condition,
    )


def _default_key(node: RockyModel | RockySource, dbt: DbtProperties) -> list[str]:
    if dbt.version:
        return [node.table]
    prefix = dbt.source_name or dbt.custom_schema
    return [dbt.name] if prefix is None else [prefix, dbt.name]


def _condition(policy: _Policy) -> dg.AutomationCondition[Any] | None:
    if policy.type is None:
        return None
    # Dagster has deprecated these, but the project asks for them by name.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        policies = dg.AutoMaterializePolicy
        chosen = policies.eager() if policy.type == "eager" else policies.lazy()
        return chosen.to_automation_condition()
