import pytest

from rocky_engine.features.scheduling import launcher
from tests.dagster_integration.assets.conftest import stored_instance as instance

__all__ = ["counter", "instance", "script"]


@pytest.fixture
def counter(project):
    """Its one table holds the number of runs that have built it."""
    project.sql("CREATE SEQUENCE tickets")
    project.model("ticket", "SELECT nextval('tickets') AS n")
    return project


@pytest.fixture
def script(project, monkeypatch):
    """Sets the shell script that a tick starts in place of `rocky run`, which takes a second."""

    def use(text):
        monkeypatch.setattr(launcher, "command_line", lambda *_: ["sh", "-c", text])

    use("exit 0")
    return use
