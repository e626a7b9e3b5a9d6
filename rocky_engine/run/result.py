"""The result of a run, in the shape that Rocky's clients read."""

from datetime import datetime

from pydantic import Field

from rocky_engine.documents import Document, Value, Worded
from rocky_engine.errors import FailureKind, located
from rocky_engine.governance.needs import Governed
from rocky_engine.state.records import (
    BudgetBreach,
    CheckResult,
    Decision,
    DeferredRead,
    Execution,
    Reason,
    RunStatus,
    Slicing,
)

AssetKey = tuple[str, ...]


class MaterializationMetadata(Value):
    strategy: str
    target_table_full_name: str
    sql_hash: str
    column_count: int | None
    watermark: datetime | None = None


class PartitionInfo(Value):
    key: str
    start: datetime
    end: datetime
    batched_with: tuple[str, ...] | None


class PartitionSummary(Value):
    model: str
    partitions_planned: int
    partitions_succeeded: int
    partitions_failed: int  # those not reached after a failure count too
    partitions_skipped: int | None = None  # they were up to date, and are not among those planned


class ModelChecks(Value):
    model: str
    asset_key: AssetKey
    checks: tuple[CheckResult, ...]
    hint: Worded | None = None  # how to see every row that fails a blocking check

    @property
    def failures(self) -> list[str]:
        messages = [describe_failure(self.model, check) for check in self.checks if check.blocks]
        if self.hint:
            messages[-1] += "\n  hint: " + self.hint
        return messages


class SliceCounts(Value):
    column: str
    rebuilt: int
    total: int


class Materialization(Value):
    asset_key: AssetKey
    started_at: datetime
    duration_ms: int
    rows_copied: int | None
    cost_usd: float
    bytes_scanned: int | None = None
    bytes_written: int | None = None
    tenant: str | None = None
    metadata: MaterializationMetadata
    partition: PartitionInfo | None = None
    slices: SliceCounts | None = None


class ModelDecision(Value):
    model: str
    decision: Decision
    reason: str
    reason_code: Reason
    slicing: Slicing | None = None


class RunError(Value):
    asset_key: AssetKey
    error: Worded
    failure_kind: FailureKind


class Unapplied(Value):
    """The changes to its inputs that a table which keeps rows has not taken."""

    model: str
    message: str


class Contained(Value):
    """A model that was not attempted because another failed."""

    model: str
    blocked_by: tuple[str, ...]
    unblock_hint: str


class RunSavings(Value):
    """What skips and sliced builds avoided, and what finding them cost."""

    avoided_ms: int
    probe_ms: int
    net_ms: int
    avoided_usd: float
    net_usd: float


class AssetCost(Value):
    asset_key: AssetKey
    duration_ms: int
    cost_usd: float


class CostSummary(Value):
    adapter_type: str
    total_duration_ms: int
    total_cost_usd: float
    per_model: tuple[AssetCost, ...]


class ExecutionSummary(Value):
    concurrency: int
    tables_processed: int
    tables_failed: int


class Permissions(Value):
    grants_added: int = 0
    grants_revoked: int = 0
    catalogs_created: int = 0
    schemas_created: int = 0


class DriftTaken(Value):
    table: str
    asset_key: AssetKey
    action: str
    reason: str


class Drift(Value):
    """The changes to sources' columns that replicated tables have followed."""

    tables_checked: int = 0
    tables_drifted: int = 0
    actions_taken: tuple[DriftTaken, ...] = ()


class ExcludedTable(Value):
    asset_key: AssetKey
    source_schema: str
    table_name: str
    reason: str = "table_override_disabled"


class RunResult(Document):
    command: str = "run"
    status: RunStatus
    run_id: str | None = None
    pipeline_type: str = "transformation"
    target: str | None = None
    branch: str | None = None
    shadow: bool | None = None
    dry_run: bool | None = None
    filter: str = ""
    duration_ms: int
    interrupted: bool = False
    tables_copied: int = 0
    tables_skipped: int = 0
    tables_failed: int = 0
    materializations: tuple[Materialization, ...] = ()
    model_decisions: tuple[ModelDecision, ...] | None = None
    deferred: tuple[DeferredRead, ...] | None = None
    savings: RunSavings | None = None
    cost_summary: CostSummary | None = None
    budget_breaches: tuple[BudgetBreach, ...] | None = None
    errors: tuple[RunError, ...] | None = None
    contained: tuple[Contained, ...] | None = None
    unapplied: tuple[Unapplied, ...] | None = None
    excluded_tables: tuple[ExcludedTable, ...] | None = None
    warnings: tuple[str, ...] | None = None
    check_results: tuple[ModelChecks, ...] = ()
    check_gate_failed: bool | None = None
    partition_summaries: tuple[PartitionSummary, ...] | None = None
    idempotency_key: str | None = None
    skipped_by_run_id: str | None = None
    resumed_from: str | None = None
    governance: Governed | None = None
    execution: ExecutionSummary
    permissions: Permissions = Field(default_factory=Permissions)
    drift: Drift = Field(default_factory=Drift)

    executions: tuple[Execution, ...] = Field((), exclude=True)

    @property
    def failures(self) -> list[str]:
        """A message for each failed model, and each check or budget that is set to `error`."""
        checks = [message for checked in self.check_results for message in checked.failures]
        budgets = [
            str(breach) for breach in self.budget_breaches or () if breach.on_breach == "error"
        ]
        # The readers of a broken ephemeral model all fail with its error, which is said once.
        readers: dict[str, list[str]] = {}
        for execution in self.executions:
            readers.setdefault(execution.error or "", []).append(execution.model_name)
        errors = [
            error + f"\n  it fails {', '.join(readers[error])}"
            if len(readers.get(error, ())) > 1
            else error
            for error in dict.fromkeys(error.error for error in self.errors or ())
        ]
        return [*errors, *checks, *budgets]


def describe_failure(model: str, check: CheckResult) -> str:
    text = located(f"check {check.name} failed: {check.detail}", None, check.place, model)
    text += f"\n  the model is at {check.model_place}" if check.model_place else ""
    return text + check.account.removeprefix(check.detail)
