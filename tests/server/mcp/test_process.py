import json
import subprocess
import sys

from tests.harness import ROCKY, Sandbox


def test_standard_output_carries_only_the_protocol(tmp_path):
    """Spoken by hand, as an older client would. With no rocky.toml, `cost` prints a warning."""
    hello = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    }
    call = {"name": "cost", "arguments": {"since": "2026-01-01"}}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [ROCKY, "--config", tmp_path / "rocky.toml", "mcp"]
    with subprocess.Popen(command, cwd=tmp_path, text=True, **pipes) as server:

        def send(**message):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)
            return json.loads(server.stdout.readline())["result"] if "id" in message else None

        assert send(id=1, method="initialize", params=hello)["serverInfo"]["name"] == "rocky"
        send(method="notifications/initialized")
        assert send(id=2, method="tools/call", params=call)["structuredContent"]["run_count"] == 0
        rest, warnings = server.communicate(timeout=60)
    assert (server.returncode, rest) == (0, "")
    assert "rocky.toml does not exist" in warnings


def test_without_the_extra_the_error_names_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp.server.mcpserver", None)
    assert "pip install 'rocky-dagster[mcp]'" in Sandbox(tmp_path).refused("mcp")
