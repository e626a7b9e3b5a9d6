"""Databricks' real connector, in front of a Thrift server on loopback."""

import socket
import threading
from contextlib import closing
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest import mock

import pytest
from databricks import sql
from databricks.sql.thrift_api.TCLIService import TCLIService
from databricks.sql.thrift_api.TCLIService import ttypes as t
from thrift.protocol.TBinaryProtocol import TBinaryProtocol
from thrift.transport.TTransport import TMemoryBuffer

from rocky_engine.adapters.adapter import bind_adapter
from rocky_engine.adapters.databricks.adapter import DatabricksConfig
from rocky_engine.adapters.databricks.client import DatabricksClient
from rocky_engine.adapters.remote.shared import SharedState
from rocky_engine.errors import WarehouseError

OK = t.TStatus(t.TStatusCode.SUCCESS_STATUS)
HANDLE = t.THandleIdentifier(b"0" * 16, b"0" * 16)


class Handler(BaseHTTPRequestHandler):
    """It is starting at first, and then drops the connection of each statement that it has run."""

    def do_POST(self):
        request, reply = self.rfile.read(int(self.headers["Content-Length"])), TMemoryBuffer()
        if self.server.refusals:
            self.server.refusals -= 1
            self.send_error(503)
            return
        protocols = map(TBinaryProtocol, [TMemoryBuffer(request), reply])
        TCLIService.Processor(self).process(*protocols)
        if b"ExecuteStatement" not in request:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(reply.getvalue())

    def OpenSession(self, _):
        version = t.TProtocolVersion.SPARK_CLI_SERVICE_PROTOCOL_V7
        return t.TOpenSessionResp(OK, version, t.TSessionHandle(HANDLE))

    def ExecuteStatement(self, request):
        self.server.statements.append(request.statement)
        return t.TExecuteStatementResp(OK)

    def CloseSession(self, _):
        return t.TCloseSessionResp(OK)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.statements, server.refusals = [], 0
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def no_network(monkeypatch, server):
    """Nothing but that server."""
    resolve = socket.getaddrinfo

    def only_ours(host, port, *arguments, **keywords):
        if (host, port) != server.server_address:
            pytest.fail(f"the connector tried to reach {host}:{port}")
        return resolve(host, port, *arguments, **keywords)

    monkeypatch.setattr(socket, "getaddrinfo", only_ours)
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def connect(server, monkeypatch):
    host = "{}:{}".format(*server.server_address)
    monkeypatch.setattr(sql, "connect", partial(sql.connect, _connection_uri=f"http://{host}/sql"))
    adapter = DatabricksConfig(type="databricks", host=host, http_path="/sql", token="s3cr3t")
    clock = [0.0]
    with (
        mock.patch("time.sleep", clock.append),
        mock.patch("databricks.sql.auth.retry.time", time=lambda: sum(clock), sleep=clock.append),
    ):
        yield lambda: closing(
            DatabricksClient(SharedState(bind_adapter(adapter, Path()), lambda: None))
        )


def test_a_write_whose_connection_drops_is_not_sent_again_but_a_read_is(server, connect):
    with connect() as client:
        server.refusals = 1
        with pytest.raises(WarehouseError, match="wrote is unknown"):
            client.send("INSERT INTO t VALUES (1)", True)
        assert server.statements == ["INSERT INTO t VALUES (1)"]

        with pytest.raises(WarehouseError):
            client.send("SELECT 1", False)
        assert server.statements.count("SELECT 1") > 1


def test_it_waits_for_a_warehouse_that_takes_ten_minutes_to_start(server, connect):
    server.refusals = 10  # the connector pauses for a minute after each
    with connect():
        assert server.refusals == 0


def test_a_host_that_has_no_address_is_given_up_at_once(connect, monkeypatch):
    resolve = mock.Mock(side_effect=socket.gaierror(socket.EAI_NONAME, "no such name"))
    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    with pytest.raises(WarehouseError, match=r"cannot reach .*no such name"):
        connect()
    assert resolve.call_count < 5  # the pauses between them double, from two seconds
