"""The tables of `rocky.toml`."""

from enum import StrEnum
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
)

from rocky_engine.adapters.adapter import parse_adapter
from rocky_engine.adapters.config import AdapterConfig, CostConfig
from rocky_engine.adapters.pricing import Prices
from rocky_engine.loaders.rocky.variables import Variables
from rocky_engine.model.freshness import Freshness
from rocky_engine.model.masks import MaskEntry, MaskPolicy
from rocky_engine.settings import CatalogName, FilePath, Identifier, Settings
from rocky_engine.sql.names import IDENTIFIER
from rocky_engine.state.config import StateConfig

DEFAULT = "default"
IN_THE_WAREHOUSE = "set that up in the warehouse"


class Evidence(StrEnum):
    """How the skip gate tells that an input is unchanged."""

    WATERMARK = "watermark"
    CONTENT = "content"


class Governance(Settings):
    auto_create_schemas: bool = False

    inert = "auto_create_catalogs tags tag_prefix"
    unbuilt: ClassVar[dict[str, str]] = dict.fromkeys(
        ("grants", "schema_grants", "isolation"), IN_THE_WAREHOUSE
    )


class PipelineTarget(Settings):
    adapter: str = DEFAULT
    governance: Governance = Field(default_factory=Governance)

    unbuilt: ClassVar[dict[str, str]] = {"region": "use an adapter that is in that region"}


class ExecutionConfig(Settings):
    concurrency: PositiveInt | Literal["adaptive"] = "adaptive"
    fail_fast: bool = False

    inert = "error_rate_abort_pct table_retries"


class DeclaredSource(Settings):
    catalog: CatalogName = ""
    schema_name: Identifier = Field(alias="schema")
    table: Identifier

    unbuilt: ClassVar[dict[str, str]] = {
        "freshness": "give [freshness] to a model that reads the source"
    }


class PipelineConfig(Settings):
    type: Literal["transformation", "replication", "quality", "snapshot", "load"] = "replication"
    models: FilePath = "models/**"
    target: PipelineTarget = Field(default_factory=PipelineTarget)
    sources: tuple[DeclaredSource, ...] = ()
    depends_on: tuple[str, ...] = ()
    execution: ExecutionConfig = Field(default_factory=ExecutionConfig)
    schedule: object = None  # as written: `schedule_of` checks it, so a bad one stops no run

    unbuilt: ClassVar[dict[str, str]] = {"checks": "put [[tests]] in the models' sidecars"}

    @classmethod
    def normalize(cls, table: dict[str, Any]) -> dict[str, Any]:
        if table.get("type") == "transformation":
            return table
        # Only running it is an error, so that the project's other pipelines still work.
        return {key: table[key] for key in ("type", "schedule") if key in table}


def _by_type(table: Any) -> Any:
    is_table = isinstance(table, dict)
    if is_table and table.get("type", "replication") == "replication" and "source" in table:
        from rocky_engine.loaders.replication.config import ReplicationConfig

        return ReplicationConfig.model_validate(table)
    return table


def _schema_template(template: str) -> str:
    if not IDENTIFIER.fullmatch(template.replace("{schema}", "_")):
        raise ValueError("use only A-Z, a-z, 0-9, _ and the placeholder {schema}")
    return template


class DevelopmentTarget(Settings):
    schema_template: Annotated[str, AfterValidator(_schema_template)] = Field(
        "{schema}", alias="schema"
    )
    catalog: CatalogName = ""
    path: FilePath | None = None


class Classifications(Settings):
    allow_unmasked: tuple[str, ...] = ()
    masked_schema: Annotated[str, AfterValidator(_schema_template)] | None = None


class RunConfig(Settings):
    skip_unchanged: bool = False
    skip_evidence: Evidence = Evidence.CONTENT
    skip_rowcount_fallback: bool = False
    lag_tolerance_seconds: NonNegativeInt = 0
    metrics: bool = True

    inert = "strict_scheduling"

    @classmethod
    def normalize(cls, table: dict[str, Any]) -> dict[str, Any]:
        """Only watermark evidence has these two settings, so either one asks for it."""
        if table.keys() & {"skip_rowcount_fallback", "lag_tolerance_seconds"}:
            return {"skip_evidence": Evidence.WATERMARK, **table}
        return table


class Budget(Settings):
    """Limits for a whole run, or in a model's settings, for one build of it."""

    max_usd: NonNegativeFloat | None = None
    max_duration_ms: NonNegativeInt | None = None
    max_bytes_scanned: NonNegativeInt | None = None
    on_breach: Literal["warn", "error"] | None = None  # a model's falls back on the project's


class SchemaCacheConfig(Settings):
    enabled: bool = True
    ttl_seconds: NonNegativeInt = 86_400

    inert = "replicate strict_sources trusted_max_age_seconds"


class CacheConfig(Settings):
    schemas: SchemaCacheConfig = Field(default_factory=SchemaCacheConfig)


class Resilience(Settings):
    contain_failures: bool = False
    enabled: bool = True  # of retries
    transient_max_retries: NonNegativeInt = 2
    initial_backoff_ms: NonNegativeInt = 500
    max_backoff_ms: NonNegativeInt = 30_000
    backoff_multiplier: float = Field(2.0, ge=1)

    inert = "jitter circuit_breaker_threshold max_retries_per_run auto_apply_additive_drift"


class ContractsConfig(Settings):
    strict: bool = False  # a type that cannot be inferred fails the contract


class Config(Settings):
    adapter: dict[str, Annotated[AdapterConfig, BeforeValidator(parse_adapter)]] = Field(
        default_factory=dict
    )
    pipeline: dict[str, Annotated[PipelineConfig, BeforeValidator(_by_type)]] = Field(
        default_factory=dict
    )
    targets: dict[Identifier, DevelopmentTarget] = Field(default_factory=dict)
    vars: Variables = Field(default_factory=dict)
    run: RunConfig = Field(default_factory=RunConfig)
    cost: CostConfig = Field(default_factory=CostConfig)
    state: StateConfig = Field(default_factory=StateConfig)
    budget: Budget = Field(default_factory=Budget)
    cache: CacheConfig = Field(default_factory=CacheConfig)
    freshness: Freshness | None = None
    contracts: ContractsConfig = Field(default_factory=ContractsConfig)
    resilience: Resilience = Field(default_factory=Resilience)
    schedule: object = None  # as written; see `schedule_defaults`
    mask: dict[str, MaskEntry] = Field(default_factory=dict)
    classifications: Classifications = Field(default_factory=Classifications)

    inert = "ai branch connector fulfill gc lint portability retry reuse selectors"
    unbuilt: ClassVar[dict[str, str]] = {
        "hook": "run that step around `rocky run`, or as a Dagster sensor",
        "imports": "give the models that read those tables a contract",
        "policy": "limit what each caller may do through its credentials",
        "residency": "use adapters that are in the permitted regions",
        "role": IN_THE_WAREHOUSE,
    }

    @classmethod
    def normalize(cls, table: dict[str, Any]) -> dict[str, Any]:
        """An `[adapter]` or `[pipeline]` that holds its keys directly is named `default`."""
        table = dict(table)
        for section in ("adapter", "pipeline"):
            body = table.get(section)
            if isinstance(body, dict) and (
                not all(isinstance(v, dict) for v in body.values())
                or "schema_pattern" in body.get("source", ())
            ):
                table[section] = {DEFAULT: body}
        return table

    @property
    def prices(self) -> Prices:
        """Those of the adapter named `default`, or else of the first one declared."""
        adapter = self.adapter.get(DEFAULT) or next(iter(self.adapter.values()), None)
        return Prices(adapter.type if adapter else None, self.cost)

    @property
    def mask_policy(self) -> MaskPolicy:
        return MaskPolicy(self.mask, self.classifications.allow_unmasked)
