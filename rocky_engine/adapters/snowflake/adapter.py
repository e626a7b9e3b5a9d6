"""What Snowflake can do, and how to sign in to it."""

from rocky_engine.adapters.adapter import Adapter
from rocky_engine.adapters.capabilities import Capability


class SnowflakeAdapter(Adapter):
    capabilities = frozenset(
        {
            Capability.MATERIALIZED_VIEWS,
            Capability.DYNAMIC_TABLES,
            Capability.MASKING_POLICIES,
            Capability.POLICIES_ON_VIEWS,
            Capability.RETENTION,
        }
    )
    default_schema = "public"
    required_keys = ("account", "warehouse")
    logins = (
        ("pat",),
        ("oauth_token",),
        ("username", "private_key_path"),
        ("username", "password"),
    )


ADAPTER = SnowflakeAdapter
