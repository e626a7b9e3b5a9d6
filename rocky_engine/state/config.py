"""The `[state]` table of `rocky.toml`."""

import re
from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt, SecretStr, model_validator

from rocky_engine.settings import Settings
from rocky_engine.unused import UnmetGuard, Unused


class Retention(Settings):
    max_age_days: NonNegativeInt = 365
    min_runs_kept: int = Field(100, ge=0, lt=2**63)
    applies_to: tuple[Literal["history", "lineage", "audit"], ...] = ("history", "lineage", "audit")
    sweep_interval_seconds: NonNegativeInt = 3600
    sweep_budget_ms: NonNegativeInt = 5000


def _built_backend(backend: str) -> str:
    if backend not in ("local", "postgres"):
        # Only a plain word is repeated: a URL put here by mistake holds a password.
        named = f"the {backend!r} backend" if backend.isidentifier() else "that backend"
        raise ValueError(
            f'{named} is not built; to share state between machines, set backend = "postgres" '
            'and url = "postgresql://..."; otherwise use "local"'
        )
    return backend


class Idempotency(Settings):
    retention_days: PositiveInt = 30
    dedup_on: Literal["success", "any"] = "success"
    in_flight_ttl_hours: PositiveInt = 24


class StateConfig(Settings):
    backend: Annotated[str, AfterValidator(_built_backend)] = "local"
    url: SecretStr | None = None
    namespacing: Literal["none", "pipeline"] = "none"
    retention: Retention = Field(default_factory=Retention)
    idempotency: Idempotency = Field(default_factory=Idempotency)

    inert = """
        on_schema_mismatch s3_prefix gcs_prefix valkey_prefix transfer_timeout_seconds
        on_upload_failure concurrency_control freeze_marker_writes retry
    """
    unbuilt: ClassVar[dict[str, str]] = dict.fromkeys(
        ("s3_bucket", "gcs_bucket", "valkey_url"), 'share state with backend = "postgres"'
    )

    @model_validator(mode="after")
    def _postgres_has_a_url(self) -> Self:
        url = self.url.get_secret_value() if self.url else ""
        if self.backend == "postgres" and not re.match(r"postgres(ql)?(\+\w+)?://", url):
            raise ValueError(
                'the postgres backend needs url = "postgresql://USER:PASSWORD@HOST:PORT/DATABASE"'
            )
        return self

    def unused(self, prefix: str = "") -> Iterator[Unused]:
        if self.url and self.backend != "postgres":
            # A backend that is written out, as "${BACKEND:-local}" is, switches the URL off.
            kind = Unused if "backend" in self.model_fields_set else UnmetGuard
            message = f'`{prefix}url` has no effect without backend = "postgres"'
            yield kind(message, hint="set that, or remove `url`")
        yield from super().unused(prefix)
