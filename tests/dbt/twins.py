"""Two copies of one dbt project. Rocky runs the first and plain dbt the second."""

import json
from contextlib import chdir
from datetime import UTC, datetime, timedelta
from textwrap import dedent

import duckdb

from rocky_engine.sql.names import literal, quote
from tests.dbt.harness import DbtSandbox
from tests.harness import opened

_RELATIONS = """
    SELECT database_name, schema_name, table_name, 'table', comment FROM duckdb_tables()
    UNION ALL
    SELECT database_name, schema_name, view_name, 'view', comment FROM duckdb_views()
    WHERE NOT internal
"""
_COLUMNS = """
    SELECT database_name, schema_name, table_name, column_name, comment FROM duckdb_columns()
    WHERE NOT internal AND comment IS NOT NULL
    UNION ALL
    SELECT database_name, schema_name, table_name, constraint_type, constraint_text
    FROM duckdb_constraints()
    UNION ALL
    SELECT database_name, schema_name, table_name, 'index', expressions FROM duckdb_indexes()
"""


class Twins:
    def __init__(self, folder):
        self.ours, self.plain = DbtSandbox(folder / "ours"), DbtSandbox(folder / "plain")
        self.both = (self.ours, self.plain)
        self.statuses = {}

    def write(self, name, text):
        for copy in self.both:
            copy.write(name, dedent(text))

    def append(self, name, text):
        self.write(name, (self.ours.root / name).read_text() + text)

    def model(self, name, sql, **config):
        for copy in self.both:
            copy.model(name, sql, **config)

    def sql(self, statements, file="shop.duckdb"):
        for copy in self.both:
            with opened(copy.root / file) as connection:
                connection.execute(statements)

    def run(self, *flags, ours=("--skip-unchanged",), fails=False):
        """Run both with dbt's `flags`, require the same outcome, and return Rocky's answer.

        With `fails=None`, either outcome will do.
        """
        answer = self.ours.command("run", *ours, "--", *flags)
        succeeded = self.plain.dbt("build", "--quiet", *flags)
        assert fails in (None, not succeeded), answer.stderr
        assert (answer.code == 0) == succeeded, answer.stderr
        self.statuses = _statuses(self.ours)
        assert self.statuses == _statuses(self.plain), answer.stderr
        found, expected = contents(self.ours), contents(self.plain)
        assert found.keys() == expected.keys()
        for name in expected:
            assert found[name] == expected[name], (name, answer.json.get("model_decisions"))
        return answer


def reused(answer):
    """Return the names of the tests whose earlier pass was taken."""
    results = answer.json.get("check_results", ())
    return {check["name"] for model in results for check in model["checks"] if check.get("reused")}


def _statuses(copy):
    results = json.loads((copy.root / "target/run_results.json").read_text())["results"]
    return {result["unique_id"]: (result["status"], result["failures"] or 0) for result in results}


def _connection(copy):
    connection = duckdb.connect(config={"threads": 1})
    for file in copy.root.glob("*.duckdb"):
        connection.execute(f"ATTACH {literal(str(file))} AS {quote(file.stem)}")
    return connection


def contents(copy):
    """Return each relation's kind, comments, constraints, columns and rows."""
    with chdir(copy.root), _connection(copy) as connection:
        details = connection.execute(_COLUMNS).fetchall()
        return {
            tuple(name): (
                kind,
                (comment or "").partition("rocky build=")[0].strip(),
                sorted(row[3:] for row in details if list(row[:3]) == name),
                _rows(connection, name),
            )
            for *name, kind, comment in connection.execute(_RELATIONS).fetchall()
        }


def _rows(connection, name):
    try:
        rows = connection.execute(f"USE {quote(name[0])}; FROM {quote(*name)}").fetchall()
    except duckdb.Error as error:  # a view of what is gone
        return type(error).__name__
    columns = [(column, str(kind)) for column, kind, *_ in connection.description]
    # A snapshot notes the time of its run, also in a hash.
    compared = [place for place, (column, _) in enumerate(columns) if column != "dbt_scd_id"]
    return columns, sorted(repr([_timeless(row[place]) for place in compared]) for row in rows)


def _timeless(value):
    is_recent = isinstance(value, datetime) and (
        abs(value.replace(tzinfo=UTC) - datetime.now(UTC)) < timedelta(days=1)
    )
    return "now" if is_recent else value
