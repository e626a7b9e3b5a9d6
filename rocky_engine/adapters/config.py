"""An `[adapter]` table, and what each type of warehouse can do."""

import os
from enum import StrEnum
from typing import Annotated

from pydantic import AfterValidator, Field, NonNegativeFloat, SecretStr

from rocky_engine.errors import ProjectError
from rocky_engine.settings import CatalogName, FilePath, Identifier, Settings

DUCKDB = "duckdb"
BIGQUERY_TOKEN = "BIGQUERY_TOKEN"  # an environment variable


class Capability(StrEnum):
    """Each value completes the sentence "... needs a warehouse that has ..."."""

    TRANSACTIONS = "transactions over several statements"
    CHECKSUMS = "exact checksums of rows"
    LOCAL_ENGINE = "an engine that runs on this machine"
    MATERIALIZED_VIEWS = "materialized views"
    DYNAMIC_TABLES = "dynamic tables"
    MASKED_VIEWS = "masked views"
    MASKING_POLICIES = "masking policies"
    POLICIES_ON_VIEWS = "masking policies on views"
    RETENTION = "a retention for each table"


_GOVERNED = frozenset({Capability.MASKING_POLICIES, Capability.RETENTION})
CAPABILITIES: dict[str, frozenset[Capability]] = {
    DUCKDB: frozenset(
        {
            Capability.TRANSACTIONS,
            Capability.CHECKSUMS,
            Capability.LOCAL_ENGINE,
            Capability.MASKED_VIEWS,
        }
    ),
    "trino": frozenset(),
    "databricks": _GOVERNED | {Capability.MATERIALIZED_VIEWS},
    "snowflake": _GOVERNED
    | {Capability.MATERIALIZED_VIEWS, Capability.DYNAMIC_TABLES, Capability.POLICIES_ON_VIEWS},
    "bigquery": frozenset({Capability.MATERIALIZED_VIEWS}),
}

# For each type: the keys that it needs, and the sets of keys that it can sign in with.
_KEYS = {
    "trino": ("host", ["token", "username"]),
    "databricks": ("host http_path", ["token", "client_id client_secret"]),
    "snowflake": (
        "account warehouse",
        ["pat", "oauth_token", "username private_key_path", "username password"],
    ),
}
_TIMEOUT_SECONDS = {"trino": 300, "databricks": 120}


def _without_login(host: str) -> str:
    if "@" in host or "?" in host:
        raise ValueError("it holds a login or a query; set `username` and `password` instead")
    return host.strip().rstrip("/")


class ListedSchema(Settings):
    name: str
    tables: tuple[str, ...]


class AdapterConfig(Settings):
    type: str
    timeout_secs: NonNegativeFloat | None = None

    path: FilePath | None = None
    attach: dict[Identifier, FilePath] = Field(default_factory=dict)
    extension_directory: FilePath | None = None
    offline: bool = False

    host: Annotated[str, AfterValidator(_without_login)] | None = None
    database: CatalogName = ""
    http_path: str | None = None
    account: str | None = None
    warehouse: str | None = None
    role: str | None = None
    project_id: CatalogName = ""
    location: str | None = None
    # Each as schema.table. The user's word that their policies hide nothing from this login.
    policy_exempt_tables: tuple[str, ...] = ()

    schemas: tuple[ListedSchema, ...] = ()  # of a `manual` adapter, which only names sources

    username: str | None = None
    password: SecretStr | None = None
    token: SecretStr | None = None
    pat: SecretStr | None = None
    oauth_token: SecretStr | None = None
    client_id: str | None = None
    client_secret: SecretStr | None = None
    private_key_path: FilePath | None = None

    inert = """
        kind retry extra destination_id api_key api_secret allow_sync_trigger cache
        circuit_breaker ratelimit stampede
    """

    @property
    def is_local(self) -> bool:
        return self.type == DUCKDB

    @property
    def timeout(self) -> float:
        """How long to wait for another run's lock, or for a server to answer a request."""
        given = self.timeout_secs
        return _TIMEOUT_SECONDS.get(self.type, 600) if given is None else given

    @property
    def address(self) -> str:
        """Tells one server or account from another."""
        host = (self.host or self.account or "").rpartition("://")[2]
        return f"{self.type}://{host.lower()}"

    @property
    def secrets(self) -> list[str]:
        values = (getattr(self, name) for name in type(self).model_fields)
        given = [each.get_secret_value() for each in values if isinstance(each, SecretStr)]
        return list(filter(None, [*given, os.environ.get(BIGQUERY_TOKEN)]))

    def require_login(self) -> None:
        """Only a command that connects needs one."""
        needed, ways = _KEYS.get(self.type, ("", []))
        if missing := [key for key in needed.split() if not getattr(self, key)]:
            raise ProjectError(
                f"the {self.type} adapter has no `{'` or `'.join(missing)}`",
                hint="add it under [adapter]",
            )
        if ways and not any(all(getattr(self, key) for key in way.split()) for way in ways):
            choices = ", or ".join(f"`{'` with `'.join(way.split())}`" for way in ways)
            raise ProjectError(
                f"the {self.type} adapter has nothing to sign in with",
                hint=f"set {choices} under [adapter]",
            )

    def can(self, capability: Capability) -> bool:
        return capability in CAPABILITIES.get(self.type, ())

    def require(self, capability: Capability, what: str) -> None:
        if not self.can(capability):
            able = [name for name, each in CAPABILITIES.items() if capability in each]
            raise ProjectError(
                f"{what} needs a warehouse that has {capability}, and {self.type} does not",
                hint=f"it works on {', '.join(able)}",
            )
