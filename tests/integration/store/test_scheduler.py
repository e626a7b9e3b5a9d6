"""The scheduler's faults again, with its claims in PostgreSQL."""

# ruff: noqa: F403
from tests.features.scheduling.conftest import *
from tests.features.scheduling.support import FRESH, ran
from tests.features.scheduling.test_faults import *
from tests.features.scheduling.test_tick import test_an_export_carries_the_cursor  # noqa: F401
from tests.harness import Sandbox


def test_a_password_given_only_to_the_tick_reaches_its_run(tmp_path, postgres_url):
    project = Sandbox(tmp_path / "plain")
    project.configure(FRESH)
    project.model("one", "SELECT 1 AS id")
    answer = project.command("--state-path", postgres_url, "tick")
    assert ran(answer) == [("main", "freshness", "success")]
