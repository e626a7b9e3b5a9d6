"""The README's steps for a new project, from a wheel and from a git URL, outside the checkout."""

import json
import os
import subprocess
import venv
import zipfile

import pytest

from tests.browser.server import BIN, ROOT, serving

STEPS = """pip install '.[ui]'
rocky init analytics && cd analytics
rocky run                        # builds two models
rocky run                        # skips both
dagster dev -f definitions.py
"""
LATEST = """{ assetNodes { assetMaterializations(limit: 1) {
    metadataEntries { label ... on TextMetadataEntry { text } }
} } }"""


class Environment:
    def __init__(self, folder):
        venv.create(folder / "env", symlinks=True)
        self.bin = folder / "env" / "bin"

    def pip(self, *arguments, cwd):
        """Ours, which is far quicker than the one that comes with Python."""
        self.run(BIN / "pip", "--python", self.bin / "python", *arguments, cwd=cwd)

    def run(self, program, *arguments, cwd, **variables):
        # Compiling only the modules that are used takes a fraction of the time.
        unset = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
        env = {name: value for name, value in os.environ.items() if name not in unset} | variables
        command = [self.bin / program, *arguments]
        done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout


def wheel(environment, folder):
    environment.pip("wheel", "--no-deps", ROOT, cwd=folder)
    [built] = folder.glob("*.whl")
    shipped = set(zipfile.ZipFile(built).namelist())
    migrations = (ROOT / "rocky_engine" / "state" / "migrations").rglob("*.py")
    needed = {str(path.relative_to(ROOT)) for path in migrations}
    assert shipped >= {"rocky_engine/py.typed", "rocky_dagster/py.typed", *needed}
    return [f"{built}[ui]", "--constraint", ROOT / "constraints.txt"]


def git_url(environment, folder):
    """With the newest versions that fit, as a user gets them."""
    return [f"rocky-dagster[ui] @ git+file://localhost{ROOT}"]


@pytest.mark.parametrize("source", [wheel, git_url])
def test_a_new_project_builds_skips_and_opens_in_dagster(tmp_path, source):
    assert STEPS in (ROOT / "README.md").read_text(encoding="utf-8")
    environment, project = Environment(tmp_path), tmp_path / "analytics"
    requirement = source(environment, tmp_path)
    environment.pip("install", "--quiet", "--no-compile", *requirement, cwd=tmp_path)

    environment.run("rocky", "init", "analytics", cwd=tmp_path)
    first, second = (json.loads(environment.run("rocky", "run", cwd=project)) for _ in range(2))

    assert (len(first["materializations"]), second["tables_skipped"]) == (2, 2)
    with serving(project, ["-f", "definitions.py"], environment.bin) as server:
        assert len(server.has_assets()) == 3  # the two models, and the asset for runs
        launch = ["asset", "materialize", "-f", "definitions.py", "--select", "*"]
        environment.run("dagster", *launch, cwd=project, DAGSTER_HOME=str(server.home))
        assert decisions(server.query(LATEST)["assetNodes"]) == ["skip"] * 2


def decisions(nodes):
    events = (event for node in nodes for event in node["assetMaterializations"])
    entries = (entry for event in events for entry in event["metadataEntries"])
    return [entry["text"] for entry in entries if entry["label"] == "rocky/decision"]
