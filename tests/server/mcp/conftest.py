"""One `rocky mcp` process for all tests. It reads its project afresh, so each test makes one."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from anyio.from_thread import BlockingPortal, start_blocking_portal
from mcp import Client, StdioServerParameters, stdio_client

from tests.harness import ROCKY, Sandbox

PASSWORD = "s3cret-pw"


@dataclass
class Agent:
    """The SDK's client, called from tests that are not async."""

    root: Path
    log: Path
    portal: BlockingPortal
    client: Client

    def start(self, tool, **arguments):
        return self.portal.start_task_soon(self.client.call_tool, tool, arguments)

    def call(self, tool, **arguments):
        return self.start(tool, **arguments).result(timeout=60)

    def ask(self, tool, **arguments):
        result = self.call(tool, **arguments)
        assert not result.is_error, (result.content, self.log.read_text())
        return result.structured_content

    def refused(self, tool, **arguments):
        result = self.call(tool, **arguments)
        assert result.is_error
        [message] = result.content
        assert "Traceback" not in message.text + self.log.read_text()
        return message.text


@pytest.fixture(scope="package")
def agent(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mcp")
    root, log = folder / "shop", folder / "stderr.log"
    server = StdioServerParameters(
        command=ROCKY,
        args=["--config", str(root / "rocky.toml"), "mcp"],
        env={"STORE_PASSWORD": PASSWORD},
        cwd=folder,
    )
    with (
        log.open("w") as stderr,
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(stdio_client(server, stderr))) as client,
    ):
        yield Agent(root, log, portal, client)


@pytest.fixture
def project(agent):
    yield Sandbox(agent.root)
    shutil.rmtree(agent.root)
