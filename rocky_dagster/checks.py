"""Tests, contracts, freshness and quality alerts as asset checks."""

import re
from collections.abc import Callable, Iterable, Sequence, Set
from typing import Any, NamedTuple

import dagster as dg

from rocky_dagster.markdown import as_code, as_text
from rocky_dagster.metadata import alert_table, table
from rocky_engine import api

# On a check's spec: the engine's name for it.
CHECK = "rocky/check"
# On the spec of a check or an asset that is dbt's.
DBT_ID = "rocky/dbt_unique_id"

_MOST_ROWS = 1000  # of offending rows: a table is stored whole with its event

# The space before a clause, or text in which there are no clauses.
_CLAUSE = re.compile(
    r"""('[^']*'|"[^"]*"|--.*)| (?=(?:FROM|WHERE|AND|ANTI JOIN|LEFT JOIN|ON|GROUP BY|HAVING) )"""
)


class CheckOutcome(NamedTuple):
    passed: bool
    severity: dg.AssetCheckSeverity
    description: str
    metadata: dict[str, Any]

    def as_result(self, key: dg.AssetCheckKey) -> dg.AssetCheckResult:
        return dg.AssetCheckResult(asset_key=key.asset_key, check_name=key.name, **self._asdict())


def check_specs(
    declared: Iterable[api.DeclaredCheck],
    key: dg.AssetKey,
    quality: bool | None,
    outputs: Set[str],
    key_of: Callable[[str | api.SourceRef], dg.AssetKey],
) -> dict[str, dg.AssetCheckSpec]:
    """Return a model's checks by the engine's names for them.

    `quality` says whether to add the quality check; None adds it only beside others of our own.
    `outputs` are Dagster's names for the models' outputs. It would give the check `quality` of
    `orders` the same one as a model `orders_quality`, and refuse both.
    """
    checks = list(declared)
    if any(not check.dbt_id for check in checks) if quality is None else quality:
        about = "Null rates and row count, against thresholds and earlier builds."
        checks.append(api.DeclaredCheck(api.QUALITY, about))
    specs: dict[str, dg.AssetCheckSpec] = {}
    for check, about, sql, blocking, dbt_id, also_reads in checks:
        query = f"\n\n{as_code(_in_lines(sql), 'sql')}" if sql else ""
        label = re.sub(r"[^A-Za-z0-9_.]", "_", check) if dbt_id else check or "quality"
        taken = {spec.name for spec in specs.values()}
        while label in taken or f"{key.to_python_identifier()}_{label}" in outputs:
            label += "_"
        specs[check] = dg.AssetCheckSpec(
            label,
            asset=key,
            description=(about or None) if dbt_id else as_text(about) + query,
            additional_deps=sorted({*map(key_of, also_reads)} - {key}),
            blocking=blocking,
            metadata={name: text for name, text in {CHECK: check, DBT_ID: dbt_id}.items() if text},
        )
    return specs


def _in_lines(sql: str) -> str:
    """Return the SQL with a line for each clause, because Dagster does not wrap code."""
    return _CLAUSE.sub(lambda match: match[1] or "\n", sql)


def check_outcome(result: api.CheckResult) -> CheckOutcome:
    metadata: dict[str, Any] = {}
    if result.kind == api.FRESHNESS:
        figures = {"lag_seconds": result.lag_seconds, "limit_seconds": result.limit_seconds}
        metadata |= {name: value for name, value in figures.items() if value is not None}
    elif not result.error:
        metadata["failing_rows"] = result.failing_rows
    if result.offending:
        metadata["sample"] = table(result.offending.columns, result.offending.rows[:_MOST_ROWS])
    elif result.sample:
        metadata["sample"] = dg.MetadataValue.md(as_code("\n".join(result.sample)))
    places = {"check": result.place, "model": result.model_place}
    metadata |= {name: dg.MetadataValue.text(str(at)) for name, at in places.items() if at}
    description = as_text(result.detail)
    if result.reused and result.passed:
        description = "It passed on this build of the table, which has not changed since."
    elif result.place:
        description += as_text(f" ({result.place})")
        description += f"\n\n{as_code(result.place.text)}" if result.place.text else ""
    severity = _severity(result.severity is api.CheckSeverity.ERROR)
    return CheckOutcome(result.passed, severity, description, metadata)


def quality_outcome(alerts: Sequence[api.Alert] | None) -> CheckOutcome:
    if alerts is None:
        return CheckOutcome(False, _severity(False), "No build has measured this table yet.", {})
    details = {"details": alert_table(alerts)} if alerts else {}
    headlines = [f"{a.column}: {a.message}" if a.column else a.message for a in alerts]
    return CheckOutcome(
        not alerts,
        _severity(any(alert.severity == "critical" for alert in alerts)),
        as_text("; ".join(headlines)) or "No alert on the last build.",
        {"alerts": len(alerts)} | details,
    )


def _severity(is_error: bool) -> dg.AssetCheckSeverity:
    return dg.AssetCheckSeverity.ERROR if is_error else dg.AssetCheckSeverity.WARN
