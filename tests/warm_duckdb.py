"""Lends the engine a DuckDB instance that has started already, and holds no database.

Starting one takes a third of a small run, and the tests make thousands of runs. The files are
attached and detached as ever. A test that starts the real command gets a new instance, and so does
every test if ROCKY_TEST_COLD_DUCKDB is set.
"""

from contextlib import closing, contextmanager, suppress

import duckdb

from rocky_engine.adapters.duckdb import connection
from rocky_engine.sql.names import quote

_GLOBAL_SETTINGS = "SELECT name, value FROM duckdb_settings() WHERE scope = 'GLOBAL'"
_ATTACHED = "SELECT database_name FROM duckdb_databases() WHERE NOT internal"
_idle = []


def install():
    assert hasattr(connection, "_private_instance")
    connection._private_instance = _lend


@contextmanager
def _lend(settings):
    try:
        instance, as_started = _idle.pop()
    except IndexError:
        instance = duckdb.connect(config={"enable_external_file_cache": False})
        as_started = instance.execute(_GLOBAL_SETTINGS).fetchall()
    try:
        with closing(instance.cursor()) as cursor:
            for name, value in settings.items():
                cursor.execute(f"SET GLOBAL {name} = ?", [value])
            yield cursor
    finally:
        if _clear(instance, settings) == as_started:
            _idle.append((instance, as_started))
        else:
            instance.close()


def _clear(instance, settings):
    """Detach everything. Gives the settings that are left, or None if that failed."""
    with suppress(duckdb.Error):
        instance.execute("ATTACH ':memory:' AS __idle; USE __idle")
        for (name,) in instance.execute(_ATTACHED).fetchall():
            if name != "__idle":
                instance.execute(f"DETACH {quote(name)}")
        instance.execute("ATTACH ':memory:' AS memory; USE memory; DETACH __idle")
        for name in settings:
            instance.execute(f"RESET GLOBAL {name}")
        return instance.execute(_GLOBAL_SETTINGS).fetchall()
    return None
