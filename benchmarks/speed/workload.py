"""The same work, written as a project of each tool."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import duckdb

DATABASE = "bench.duckdb"
THREADS = 2
_LAYERS = 5
_RAW_TABLES = 10

_ROCKY_CONFIG = f"""
[adapter]
type = "duckdb"
path = "{DATABASE}"

[pipeline.bench]
type = "transformation"

[targets.dev]
schema = "dev_{{schema}}"
"""
_DBT_PROFILES = f"""
bench:
  target: prod
  outputs:
    prod: {{type: duckdb, path: {DATABASE}, schema: main, threads: {THREADS}}}
    dev: {{type: duckdb, path: {DATABASE}, schema: dev_main, threads: {THREADS}}}
"""
_DBT_PROJECT = """
name: bench
profile: bench
flags: {send_anonymous_usage_stats: false}
models: {bench: {+materialized: table}}
"""
_SQLMESH_CONFIG = f"""
gateways:
  local:
    connection: {{type: duckdb, database: {DATABASE}, concurrent_tasks: {THREADS}}}
model_defaults: {{dialect: duckdb}}
disable_anonymized_analytics: true
"""
_FLOOR = f"""
import json
import duckdb

with duckdb.connect("{DATABASE}") as connection, open("statements.json") as statements:
    for statement in json.load(statements):
        connection.execute(statement)
"""


@dataclass(frozen=True)
class Workload:
    """Five layers. The first reads the raw tables; each later model joins two of the one before."""

    models: int
    rows: int

    @property
    def last(self) -> str:
        return _name(_LAYERS - 1, 0)

    def queries(self, refer: Callable[[str], str] = str) -> dict[str, str]:
        width, queries = self.models // _LAYERS, {}
        for index in range(width):
            source = f"raw.t{index % _RAW_TABLES}"
            queries[_name(0, index)] = f"SELECT id, a + {index} AS a, b, c FROM {source}"
        for layer in range(1, _LAYERS):
            for index in range(width):
                left, right = (refer(_name(layer - 1, i % width)) for i in (index, index + 1))
                queries[_name(layer, index)] = (
                    f"SELECT l.id, l.a + r.a AS a, l.b, r.c\n"
                    f"FROM {left} AS l JOIN {right} AS r ON l.id = r.id"
                )
        return queries

    def graph(self) -> dict[str, list[str]]:
        """What each model reads."""
        reads = re.compile(r"(?:FROM|JOIN) (?:raw\.)?(\w+)")
        return {name: reads.findall(query) for name, query in self.queries().items()}

    def write_raw(self, path: Path, **settings: str) -> None:
        with duckdb.connect(path, config=settings) as connection:
            connection.execute("CREATE SCHEMA raw")
            for table in range(_RAW_TABLES):
                connection.execute(
                    f"CREATE TABLE raw.t{table} AS SELECT i AS id, (i * {table + 7}) % 1009 AS a, "
                    f"i / {table + 3} AS b, 'label ' || i % 97 AS c FROM range({self.rows}) t(i)"
                )

    def write_floor(self, folder: Path) -> None:
        statements = [f"CREATE OR REPLACE TABLE {n} AS {q}" for n, q in self.queries().items()]
        write(folder, {"statements.json": json.dumps(statements), "floor.py": _FLOOR})

    def write_rocky(self, folder: Path) -> None:
        write_rocky_models(folder, self.queries())

    def write_dbt(self, folder: Path) -> None:
        queries = self.queries(lambda name: f"{{{{ ref('{name}') }}}}")
        write(folder, {"profiles.yml": _DBT_PROFILES, "dbt_project.yml": _DBT_PROJECT})
        write(folder / "models", {f"{name}.sql": sql for name, sql in queries.items()})

    def write_sqlmesh(self, folder: Path) -> None:
        queries = self.queries(lambda name: f"marts.{name}")
        write(folder, {"config.yaml": _SQLMESH_CONFIG})
        files = {f"{n}.sql": f"MODEL (name marts.{n}, kind FULL);\n{q}" for n, q in queries.items()}
        write(folder / "models", files)


def write_rocky_models(folder: Path, queries: dict[str, str]) -> None:
    write(folder, {"rocky.toml": _ROCKY_CONFIG})
    write(folder / "models", {f"{name}.sql": sql for name, sql in queries.items()})


def write(folder: Path, files: dict[str, str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)


def _name(layer: int, index: int) -> str:
    return f"m{layer}_{index}"
