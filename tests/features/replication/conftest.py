from textwrap import dedent

import pytest

from tests.harness import Sandbox

CONFIG = """
[adapter]
type = "duckdb"
path = "shop.duckdb"

[pipeline.bronze]
timestamp_column = "synced"
{keys}

[pipeline.bronze.source.schema_pattern]
prefix = "in__"
separator = "__"
components = ["tenant", "zones...", "app"]

[pipeline.bronze.target]
catalog_template = "shop"
schema_template = "st_{{tenant}}_{{zones:_}}"
governance.auto_create_schemas = true
"""
SOURCES = """
    CREATE SCHEMA in__zed__eu__us__crm; CREATE SCHEMA in__amy__eu__crm; CREATE SCHEMA in__short;
    CREATE TABLE in__zed__eu__us__crm.orders (id INTEGER, amount INTEGER, synced TIMESTAMP);
    INSERT INTO in__zed__eu__us__crm.orders VALUES (1, 10, '2026-01-01'), (2, 20, '2026-01-02');
    CREATE TABLE in__amy__eu__crm.orders AS FROM in__zed__eu__us__crm.orders WHERE id = 1;
    CREATE TABLE in__amy__eu__crm.people AS SELECT 7 AS id, TIMESTAMP '2026-01-05' AS synced;
    CREATE VIEW in__amy__eu__crm.shown AS FROM in__amy__eu__crm.people;
    CREATE TABLE in__short.ignored AS SELECT 1 AS id;
"""
SOURCE, COPY = "in__zed__eu__us__crm.orders", "st_zed_eu_us.orders"
THIRD = f"INSERT INTO {SOURCE} (id, amount, synced) VALUES (3, 30, '2026-01-03')"


class Bronze(Sandbox):
    def configure(self, extra="", keys=""):
        """`keys` go into the pipeline's own table, and `extra` after all of its tables."""
        self.write("rocky.toml", CONFIG.format(keys=dedent(keys)) + dedent(extra))

    def copies(self):
        return {name for name in self.tables() if not name.startswith("in__")}


@pytest.fixture
def bronze(tmp_path):
    project = Bronze(tmp_path / "shop")
    project.sql(SOURCES)
    return project
