"""The other tools, each in a virtual environment of its own."""

import subprocess
import venv
from pathlib import Path

# dbt-core 1.12 downloads a binary as it installs. SQLMesh pins another sqlglot than dagster-dbt.
_REQUIREMENTS = {"dbt": ["dbt-core<1.12", "dbt-duckdb", "dagster-dbt"], "sqlmesh": ["sqlmesh"]}


def peer_bin(home: Path, tool: str) -> Path:
    folder = (home / tool / "bin").absolute()
    if not (folder / tool).exists():
        venv.create(folder.parent, with_pip=True)
        subprocess.run([folder / "pip", "install", "--quiet", *_REQUIREMENTS[tool]], check=True)
    return folder
