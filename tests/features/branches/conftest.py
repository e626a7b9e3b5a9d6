import shutil

import pytest

from tests.features.branches.support import add_models, commit
from tests.harness import ORDERS, Sandbox


@pytest.fixture(scope="session")
def _built_once(tmp_path_factory):
    project = Sandbox(tmp_path_factory.mktemp("repository") / "shop")
    project.sql(ORDERS)
    add_models(project)
    project.run("--skip-unchanged", "--skip-evidence", "content")
    commit(project.root.parent)
    return project


@pytest.fixture
def live(project, _built_once):
    """staged -> totals -> report, built in production, in a subfolder of a git repository."""
    shutil.copytree(_built_once.root.parent, project.root.parent, dirs_exist_ok=True)
    return project


@pytest.fixture
def laptop(live):
    """Production is `_built_once`'s file, which its store names. Ours is an empty namesake."""
    live.state.rename(live.root / "prod.db")
    live.database.unlink()
    return live
