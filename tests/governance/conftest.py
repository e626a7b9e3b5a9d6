import pytest

from tests.dagster_integration.assets.conftest import instance
from tests.governance.support import GATE, PEOPLE, PUBLISHING, tagged

__all__ = ["instance"]


@pytest.fixture
def people(project):
    project.sql(PEOPLE)
    project.configure(PUBLISHING + GATE)
    project.model("users", "SELECT id, email, note FROM raw.people", tagged(email="pii"))
    return project
