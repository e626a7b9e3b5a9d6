"""A project on fakesnow, which the real connector reaches over loopback."""

import os
import socket
import subprocess
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

from snowflake import connector

from tests.adapters.suite.sites import Site

PYTHON = Path(__file__).parents[2] / ".servers" / "fakesnow" / "bin" / "python"
LOGIN = {"account": "fake", "warehouse": "wh", "password": "fake-password", "database": "shop"}
# Or the connector would ask the clouds' metadata services where it is.
OFFLINE = {"SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true"}


class SnowflakeSite(Site):
    kind = "snowflake"
    schema = "public"
    timestamp = "TIMESTAMP_NTZ"
    has_content_evidence = shows_hand_edits = False  # fakesnow keeps no versions

    def __init__(self, connection, root):
        self.connection = connection
        for (schema,) in self.sql("SELECT schema_name FROM information_schema.schemata"):
            if schema.upper() not in ("INFORMATION_SCHEMA", "MAIN"):
                self.sql(f'DROP SCHEMA shop."{schema}" CASCADE')
        super().__init__(root)

    @property
    def adapter(self):
        host = f"http://127.0.0.1:{self.connection.port}"
        return {**LOGIN, "username": "rocky", "host": host, "timeout_secs": 20}

    def sql(self, statements):
        return self.connection.cursor().execute(statements).fetchall()

    def tables(self):
        rows = self.sql("SELECT table_schema, table_name FROM shims.public.relations")
        return {f"{schema}.{table}".lower() for schema, table in rows if "_" not in schema[0]}


@contextmanager
def sites(folder):
    assert PYTHON.exists(), "`make test-integration` installs fakesnow"
    with mock.patch.dict(os.environ, OFFLINE), socket.create_server(("127.0.0.1", 0)) as listening:
        listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        script, descriptor = Path(__file__).with_name("fakesnow_server.py"), listening.fileno()
        server = subprocess.Popen([PYTHON, "-P", script, str(descriptor)], pass_fds=[descriptor])
        port = listening.getsockname()[1]
        listening.close()  # so that a server that has died refuses, and nobody waits for it
        try:
            connection = connector.connect(
                **LOGIN,
                user="tests",
                protocol="http",
                host="127.0.0.1",
                port=port,
                login_timeout=60,
                network_timeout=20,
                platform_detection_timeout_seconds=0.0,
                session_parameters={"CLIENT_TELEMETRY_ENABLED": False},
            )
            with closing(connection):
                yield partial(SnowflakeSite, connection)
        finally:
            server.kill()
            server.wait()
