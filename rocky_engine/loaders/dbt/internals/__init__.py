"""All contact with dbt. It runs only in the process that `process.py` starts.

`dbtRunner` is dbt's one supported entry, and it offers no way to look at a node between rendering
and running it. So a few private methods are wrapped, for as long as one command lasts.
`tests/dbt/test_contract.py` names each, and fails when a release of dbt moves one.
"""

from rocky_engine.loaders.dbt.internals.command import CHOSEN, Build, build
from rocky_engine.loaders.dbt.internals.steps import Report, Step, Watcher

__all__ = ["CHOSEN", "Build", "Report", "Step", "Watcher", "build"]
