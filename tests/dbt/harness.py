"""A real dbt project in a scratch folder."""

import os
import sys
from contextlib import chdir, contextmanager, redirect_stdout
from textwrap import dedent
from unittest import mock

from tests.harness import Sandbox

PROJECT = "name: shop\nprofile: shop\n"
# One output, which is therefore production.
PROFILE = """
shop:
  target: prod
  outputs:
    prod: {type: duckdb, path: shop.duckdb, threads: 2}
"""
SOURCES = "sources:\n  - name: raw\n    tables:\n      - name: orders\n"


class DbtSandbox(Sandbox):
    """It has no rocky.toml until `configure` writes one."""

    def __init__(self, root):
        self.root = root
        self.database = root / "shop.duckdb"
        self.state = root / ".rocky-state.db"
        self.write("dbt_project.yml", PROJECT)
        self.write("profiles.yml", PROFILE)
        self.write("models/sources.yml", SOURCES)

    def configure(self, extra=""):
        self.write("rocky.toml", '[pipeline.shop]\ntype = "dbt"\n' + dedent(extra))

    def model(self, name, sql, **config):
        """Write a model. It is a table unless `config` says otherwise."""
        settings = ", ".join(f"{k}={v!r}" for k, v in {"materialized": "table", **config}.items())
        self.write(f"models/{name}.sql", f"{{{{ config({settings}) }}}}\n{dedent(sql)}")

    def gated(self, *flags):
        return self.run("--skip-unchanged", *flags)

    def dbt(self, *arguments):
        """Run plain dbt in this process, and return whether it succeeded."""
        from dbt.cli.main import dbtRunner

        with _as_its_own_process(self.root):
            return dbtRunner().invoke([*arguments, "--no-send-anonymous-usage-stats"]).success


@contextmanager
def _as_its_own_process(folder):
    from dbt.adapters.duckdb.connections import DuckDBConnectionManager

    with chdir(folder), redirect_stdout(sys.stderr), mock.patch.dict(os.environ):
        try:
            yield
        finally:
            DuckDBConnectionManager.close_all_connections()


def call_here(work, folder, receive=lambda message: None, cancel=None):
    """Stands in for `process.call`, and saves the three seconds that dbt takes to start."""
    with _as_its_own_process(folder):
        return work(receive)
