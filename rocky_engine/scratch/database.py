"""Opens the database in memory, with the names that the project's SQL expects."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

import duckdb

from rocky_engine.compile.graph import Graph
from rocky_engine.errors import WarehouseError
from rocky_engine.project.project import Pipeline
from rocky_engine.scratch.seed_script import run_seed_script
from rocky_engine.sql.names import TableName, fold, quote
from rocky_engine.warehouse.duckdb.session import DuckDBSession

_BUILT_IN_CATALOGS = {"main", "system", "temp"}


class Scratch:
    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self.execute = DuckDBSession(connection).execute

    def describe(self, query: str) -> dict[str, str | None]:
        """The type of each column of a query, which is not run. A bare NULL has none."""
        rows = self.execute(f"DESCRIBE {query}")
        return {name: None if kind == '"NULL"' else kind for name, kind, *_ in rows}

    def columns(self, table: tuple[str, ...]) -> dict[str, str | None] | None:
        """None if there is no such table."""
        try:
            return self.describe(f"SELECT * FROM {quote(*table)}")
        except WarehouseError:
            return None


def private_table(name: str) -> TableName:
    """A name that no model or source can have."""
    return TableName("temp", "main", f"__rocky_{name}")


@contextmanager
def open_scratch(graph: Graph, *, with_seed: bool) -> Iterator[Scratch]:
    """Every catalog is a stand-in in memory: no database file is attached."""
    pipeline = graph.pipeline
    targets = list(graph.owners)
    sources = [source for name in graph.models for source in graph.sources(name, own=True)]
    catalogs = [pipeline.namespace.catalog, *pipeline.adapter.attach]
    catalogs += [table.catalog for table in targets + sources]
    use = f"USE {quote(pipeline.namespace.catalog, 'main')}"
    with closing(duckdb.connect(config=_settings(pipeline))) as connection:
        scratch = Scratch(connection)
        try:
            for catalog in dict.fromkeys(catalogs):
                if fold(catalog) not in _BUILT_IN_CATALOGS:
                    scratch.execute(f"ATTACH IF NOT EXISTS ':memory:' AS {quote(catalog)}")
            # A test must give the same result on every machine.
            scratch.execute(f"{use}; SET TimeZone = 'UTC'")
            if with_seed:
                run_seed_script(connection, pipeline.project)
                scratch.execute(use)
            # After the script, whose own CREATE SCHEMA would otherwise fail.
            for catalog, schema in dict.fromkeys(table.parts[:2] for table in targets):
                if fold(catalog) not in _BUILT_IN_CATALOGS:
                    scratch.execute(f"CREATE SCHEMA IF NOT EXISTS {quote(catalog, schema)}")
            yield scratch
        except RuntimeError as error:
            # This is how DuckDB reports Ctrl-C during a query.
            if "Query interrupted" in str(error):
                connection.interrupt()
                raise KeyboardInterrupt from None
            raise


def _settings(pipeline: Pipeline) -> dict[str, str | bool | int | float | list[str]]:
    adapter, project = pipeline.adapter, pipeline.project
    settings: dict[str, str | bool | int | float | list[str]] = {
        "python_enable_replacements": False,
        "temp_directory": "",  # nothing spills to disk
        "file_search_path": str(project.root),
        "autoinstall_known_extensions": not adapter.offline,
    }
    if adapter.extension_directory:
        settings["extension_directory"] = str(project.path(adapter.extension_directory))
    return settings
