"""The real `dagster dev`, on a scratch copy of the example."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
# Only a failure waits this long. A loaded machine takes many times what an idle one does.
TIMEOUT_SECONDS = 600

_LEFT_BEHIND = shutil.ignore_patterns(".*", "__pycache__", "*.duckdb", "*.duckdb.*")
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Server:
    def __init__(self, folder, url, process):
        self.project = folder / "example_project"
        self.home = folder / "dagster_home"
        self.url = url
        self._process = process

    def query(self, text, **variables):
        body = json.dumps({"query": text, "variables": variables}).encode()
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"{self.url}/graphql", body, headers)
        with _DIRECT.open(request, timeout=TIMEOUT_SECONDS) as response:
            answer = json.load(response)
        assert "errors" not in answer, answer["errors"]
        return answer["data"]

    def wait_for(self, what, find):
        """The first thing that `find` returns which is true."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not (found := find()):
            assert self._process.poll() is None, f"dagster dev ended before {what}"
            assert time.monotonic() < deadline, f"gave up waiting for {what}"
            time.sleep(1)
        return found

    def staleness(self):
        """Each asset's status, by the last part of its key."""
        nodes = self.query("{ assetNodes { assetKey { path } staleStatus } }")["assetNodes"]
        return {node["assetKey"]["path"][-1]: node["staleStatus"] for node in nodes}

    def has_assets(self):
        with suppress(OSError):
            return self.query("{ assetNodes { id } }")["assetNodes"]
        return False


def dagster_dev(folder):
    shutil.copytree(ROOT / "example_project", folder / "example_project", ignore=_LEFT_BEHIND)
    shutil.copy(ROOT / "workspace.yaml", folder)
    return serving(folder, ["--workspace=workspace.yaml"])


@contextmanager
def serving(folder, flags, programs=BIN):
    home, log, port = folder / "dagster_home", folder / "dagster.log", _free_port()
    home.mkdir()
    (home / "dagster.yaml").write_text("telemetry:\n  enabled: false\n")
    with log.open("w") as output:
        process = subprocess.Popen(
            [programs / "dagster", "dev", *flags, "--host=127.0.0.1", f"--port={port}"],
            cwd=folder,
            env=os.environ
            | {"USER": "analytics"}  # the pages say who ran each build, and so do the pictures
            | {"DAGSTER_HOME": str(home), "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        server = Server(folder, f"http://127.0.0.1:{port}", process)
        server.wait_for("the code location to load", server.has_assets)
        yield server
    finally:
        _stop(process)
        # pytest shows this only after a failure.
        print(*log.read_text().splitlines()[-100:], sep="\n")


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _stop(process):
    """Its process group is its own, and holds the web server, the daemon and any run."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
