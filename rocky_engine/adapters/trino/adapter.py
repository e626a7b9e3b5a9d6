"""What a Trino cluster can do, and how to sign in to it."""

from rocky_engine.adapters.adapter import Adapter


class TrinoAdapter(Adapter):
    default_timeout = 300
    required_keys = ("host",)
    logins = (("token",), ("username",))


ADAPTER = TrinoAdapter
