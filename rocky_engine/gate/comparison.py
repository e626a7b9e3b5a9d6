"""Compares one input as it is now with the same input as the last build saw it."""

from collections.abc import Sequence
from typing import Any

from rocky_engine.adapters.facts import TypedColumn, Watermark
from rocky_engine.errors import HIDDEN
from rocky_engine.gate.facts import GatePolicy, ModelFacts, Observation
from rocky_engine.gate.salt import salt_id
from rocky_engine.hashing import digest
from rocky_engine.model.config import Evidence
from rocky_engine.sql.names import fold
from rocky_engine.state.evidence import (
    DefinitionEvidence,
    FilesEvidence,
    InputEvidence,
    TableEvidence,
)
from rocky_engine.state.records import Cause, Reason

# A reason to build and its wording, or None when the input is proved unchanged.
Difference = tuple[Reason, str] | None

_NO_BASELINE = (Reason.INPUT_UNPROVEN, "the last build recorded nothing to compare it with")
_NO_STAMP = (Reason.INPUT_UNPROVEN, "it carries the stamp of no finished build")
SOME_FILE = "a matching file"  # in place of a name that may be classified
_NO_FALLBACK = "skip_rowcount_fallback is off"
_STRONGER = 'set `skip_evidence = "content"` or `skip_rowcount_fallback = true` under [run]'
# These fields tell how an input came to be, not what it holds.
_PROVENANCE = {"build_id", "model", "name"}


def label(evidence: InputEvidence) -> str:
    if isinstance(evidence, TableEvidence):
        return f"upstream {evidence.model}" if evidence.model else f"source {evidence.name}"
    return f"{'file' if isinstance(evidence, FilesEvidence) else evidence.kind} {evidence.name}"


def compare(
    then: InputEvidence, now: InputEvidence, policy: GatePolicy, subject: ModelFacts
) -> Cause | None:
    """Return why an input calls for a build, or None only if it is proved unchanged."""
    difference: Difference = _NO_BASELINE
    if isinstance(then, TableEvidence) and isinstance(now, TableEvidence):
        difference = _other_name(then, now) or _table(then, now, policy, subject)
    elif isinstance(then, FilesEvidence) and isinstance(now, FilesEvidence):
        difference = _files(dict(then.digests), dict(now.digests))
    elif isinstance(then, DefinitionEvidence) and isinstance(now, DefinitionEvidence):
        difference = _other_name(then, now) or _definition(then, now, policy)
    if difference is None:
        return None
    reason, text = difference
    advice = _STRONGER if text.endswith(_NO_FALLBACK) else None
    cause = Cause(reason=reason, message=f"{label(now)}: {text}", advice=advice)
    if isinstance(now, FilesEvidence) or isinstance(then, FilesEvidence) or not now.model:
        return cause
    build_id = None if then.build_id == now.build_id else now.build_id
    return cause.model_copy(update={"model": now.model, "build_id": build_id})


def with_rows_of(now: Observation, then: InputEvidence | None) -> Observation:
    """Return an input as it would be if it still had the rows that the last build read."""
    if isinstance(now, TableEvidence) and isinstance(then, TableEvidence):
        return now.model_copy(update={"rows": then.rows, "fingerprint": then.fingerprint})
    return then if isinstance(now, FilesEvidence) and isinstance(then, FilesEvidence) else now


def input_fields(logic_key: str, inputs: tuple[InputEvidence, ...] | None) -> dict[str, Any]:
    """Return the fields by which two executions can be seen to have had equal inputs.

    There are none unless every table that was read has a row count or a version.
    """
    tables = [evidence for evidence in inputs or () if isinstance(evidence, TableEvidence)]
    if inputs is None or any(table.rows is None and not table.version for table in tables):
        return {}
    strong = all(table.fingerprint or table.version for table in tables)
    signatures = [
        evidence.model_dump(mode="json", exclude=_PROVENANCE if strong else None)
        for evidence in sorted(inputs, key=lambda evidence: evidence.key)
    ]
    return {
        "inputs": inputs,
        "input_hash": digest(logic_key, signatures),
        "input_proof_class": "strong" if strong else "heuristic",
    }


def describe_columns(then: Sequence[TypedColumn], now: Sequence[TypedColumn]) -> str | None:
    """Return the first difference between two lists of columns, or None."""
    if [*map(vars, then)] == [*map(vars, now)]:  # pydantic's own `==` is ten times as slow
        return None
    before, after = {c.name: c for c in then}, {c.name: c for c in now}
    for name, column in after.items():
        if name not in before:
            return f"column {name} was added"
        if column.type != before[name].type:
            return f"column {name} changed from {before[name].type} to {column.type}"
        if column.collation != before[name].collation:
            return f"the collation of column {name} changed"
    for name in before:
        if name not in after:
            return f"column {name} was removed"
    return None if list(before) == list(after) else "its columns were reordered"


def _changed(text: str) -> Difference:
    return Reason.INPUT_CHANGED, text


def _other_name(
    then: TableEvidence | DefinitionEvidence, now: TableEvidence | DefinitionEvidence
) -> Difference:
    """Return a difference if the last build read this table under another name.

    The logic key holds only the parents' names, so it does not change when two swap tables.
    """
    if fold(then.model or "") != fold(now.model or ""):
        return _changed(f"the last build read its table as that of {then.model or 'no model'}")
    if fold(then.name) != fold(now.name):
        return _changed(f"the last build read it as {then.name}")
    return None


def _definition(
    then: DefinitionEvidence, now: DefinitionEvidence, policy: GatePolicy
) -> Difference:
    if then.digest != now.digest:
        return _changed("its definition changed")
    if policy.evidence is Evidence.CONTENT:
        return None
    return _maxima([*filter(None, [then.watermark])], [*filter(None, [now.watermark])], policy)


def _maxima(then: Sequence[Watermark], now: Sequence[Watermark], policy: GatePolicy) -> Difference:
    if len(then) != len(now):
        return _NO_BASELINE
    pairs = (pair for pair in zip(then, now, strict=True) if pair[0] != pair[1])
    return next(
        filter(None, (_movement(*pair, policy.lag_tolerance_seconds) for pair in pairs)), None
    )


def _table(
    then: TableEvidence, now: TableEvidence, policy: GatePolicy, subject: ModelFacts
) -> Difference:
    by_content = policy.evidence is Evidence.CONTENT
    columns = describe_columns(then.columns, now.columns)
    # Under content evidence only the columns read count, unless either side read them all.
    if by_content and None not in (then.read, now.read) and (columns or then.read != now.read):
        columns = describe_columns(_needed_columns(then, subject), _needed_columns(now, subject))
    if columns:
        return _changed(columns)
    if then.version or now.version:
        return _by_version(then, now, by_content)
    if by_content:
        return _by_content(then, now)
    if now.model:
        return _by_build(then, now)
    if now.build_id != then.build_id:
        return _changed("it was written again")
    primary = _by_watermark(then, now, policy, subject.timestamp_column)
    return primary or _maxima(then.other_watermarks, now.other_watermarks, policy)


def _needed_columns(evidence: TableEvidence, subject: ModelFacts) -> list[TypedColumn]:
    read, named = evidence.read or (), subject.named_columns
    needed = (
        column for column in evidence.columns if column.name in read or fold(column.name) in named
    )
    return sorted(needed, key=lambda column: column.name)


def _by_version(then: TableEvidence, now: TableEvidence, by_content: bool) -> Difference:
    """Compare the versions that the warehouse keeps, such as Iceberg's snapshot ids."""
    if (
        now.model
        and then.build_id != now.build_id
        and (then.version != now.version or not by_content)
    ):
        return _changed("it was rebuilt")
    if then.version is None or now.version is None:
        return _NO_BASELINE
    if then.version != now.version:
        return _changed(f"it moved from {then.version} to {now.version}")
    # A change of columns need not move the version, and can put other values under a name.
    if columns := describe_columns(then.columns, now.columns):
        return _changed(columns)
    return _NO_STAMP if now.model and now.build_id is None else None


def _by_build(then: TableEvidence, now: TableEvidence) -> Difference:
    if now.build_id is None:
        return Reason.INPUT_UNPROVEN, f"{now.name} carries no build stamp"
    if now.build_id != then.build_id:
        return _changed("it was rebuilt")
    return _by_count(then, now)


def _by_count(then: TableEvidence, now: TableEvidence) -> Difference:
    if then.rows is None or now.rows is None:
        return _NO_BASELINE
    if then.rows != now.rows:
        return _changed(f"COUNT(*) moved from {then.rows} to {now.rows}")
    return None


def _by_content(then: TableEvidence, now: TableEvidence) -> Difference:
    """Compare the fingerprints. A parent's stamp is not enough, as an edit by hand keeps it."""
    if count := _by_count(then, now):
        return count
    if then.fingerprint is None or now.fingerprint is None:
        return _NO_BASELINE
    if salt_id(then.fingerprint) != salt_id(now.fingerprint):
        return _NO_BASELINE
    if then.fingerprint == now.fingerprint:
        return None
    read = "its rows" if now.read is None else f"the columns read ({', '.join(now.read)})"
    return _changed(f"{read} changed")


def _by_watermark(
    then: TableEvidence, now: TableEvidence, policy: GatePolicy, timestamp_column: str | None
) -> Difference:
    if now.watermark and then.watermark:
        if now.watermark != then.watermark:
            return _movement(then.watermark, now.watermark, policy.lag_tolerance_seconds)
        return None if policy.lag_tolerance_seconds else _by_count(then, now)
    if now.watermark:
        return _NO_BASELINE
    if then.watermark:
        value = HIDDEN if then.watermark.value.startswith(HIDDEN) else then.watermark.value
        return _changed(f"MAX({then.watermark.column}) moved from {value} to NULL")
    if policy.rowcount_fallback:
        return _by_count(then, now)
    lacks = f"it has no MAX({timestamp_column})" if timestamp_column else "no timestamp to probe"
    return Reason.INPUT_UNPROVEN, f"{lacks}, and {_NO_FALLBACK}"


def _movement(then: Watermark, now: Watermark, tolerance_seconds: int) -> Difference:
    """Return how a maximum moved, or None if it went forward by less than the tolerance."""
    if then.nanoseconds is not None and now.nanoseconds is not None:
        moved = now.nanoseconds - then.nanoseconds
        if then.column == now.column and 0 < moved < tolerance_seconds * 10**9:
            return None
    if then.value.startswith(HIDDEN) or now.value.startswith(HIDDEN):
        if salt_id(then.value) != salt_id(now.value):
            return _NO_BASELINE
        return _changed(f"MAX({now.column}) moved; its values are classified")
    return _changed(f"MAX({now.column}) moved from {then.value} to {now.value}")


def _files(then: dict[str, str], now: dict[str, str]) -> Difference:
    if len({salt_id(value) for value in (*then.values(), *now.values())}) > 1:
        return _NO_BASELINE
    for path in sorted(then.keys() | now.keys()):
        name = SOME_FILE if path.startswith(HIDDEN) else path
        if path not in then:
            return _changed(f"{name} is new")
        if path not in now:
            return _changed(f"{name} is gone")
        if then[path] != now[path]:
            return _changed(f"{name} changed")
    return None
