"""An `[adapter]` table."""

from typing import Annotated

from pydantic import AfterValidator, Field, NonNegativeFloat, SecretStr

from rocky_engine.settings import CatalogName, FilePath, Identifier, Settings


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
