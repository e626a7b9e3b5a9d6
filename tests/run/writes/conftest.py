import pytest

from tests.run.writes.support import SOURCE


@pytest.fixture
def project(project):
    project.sql(SOURCE)
    return project
