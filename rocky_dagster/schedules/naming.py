"""Names of definitions. Each has its pipeline in it, so that several can share a code location."""

import re

from rocky_dagster.project import RockyProject


def named(project: RockyProject, what: str) -> str:
    return f"rocky_{re.sub(r'[^A-Za-z0-9_]', '_', project.pipeline)}_{what}"
