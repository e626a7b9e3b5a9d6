"""Writes today's store and plans, for later versions to open: python -m tests.stored.write"""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from rocky_engine.state.tables import SCHEMA_VERSION
from tests.adapters.delta.support import on_delta
from tests.features.replication.conftest import COPY, SOURCE, SOURCES, Bronze
from tests.harness import VIEW

REPORTS = ("history --audit", "history --model total", "state", "branch list", "metrics total")
_WITH_PATHS = (("baselines", "history"), ("executions", "inputs"), ("recipes", "recipe"))
CONFIG = """
    [pipeline.bronze.schedule]
    cron = "0 * * * *"

    [run]
    skip_unchanged = true
    skip_evidence = "content"
"""


def project_in(folder):
    project = Bronze(folder)
    project.sql(SOURCES)
    project.configure(CONFIG)
    check = '[[tests]]\ntype = "not_null"\ncolumn = "total"'
    project.model("total", f"SELECT sum(amount) AS total FROM {COPY}", check)
    return project


def _leave_every_kind_of_record(project):
    """Views, macros, files, watermarks, partitions, a failure, a failed check and a deferral."""
    project.sql("CREATE MACRO twice(x) AS 2 * x")
    project.write("rates.csv", "rate\n3\n")
    models = {
        "shown": (f"FROM {COPY}", VIEW),
        "priced": ("SELECT twice(amount) * rate AS price FROM shown, read_csv('rates.csv')", ""),
        "appended": (
            f"FROM {SOURCE}",
            '[strategy]\ntype = "incremental"\ntimestamp_column = "synced"',
        ),
        "daily": (
            f"FROM {COPY} WHERE synced >= @start_date AND synced < @end_date",
            '[strategy]\ntype = "time_interval"\ntime_column = "synced"\ngranularity = "day"',
        ),
        "doubtful": ("SELECT NULL::INTEGER AS n", '[[tests]]\ntype = "not_null"\ncolumn = "n"'),
        "broken": ("SELECT error('broken') AS n", ""),
        "events": (f"FROM {COPY}", on_delta("lake/events")),
    }
    for name, (sql, sidecar) in models.items():
        project.model(name, sql, sidecar)
    for command, succeeds in [
        ("run --select +priced --select events", True),
        ("run --model appended --skip-evidence watermark", True),
        ("run --model daily --partition 2026-01-02", True),
        ("run --model priced --branch try --defer", True),
        ("run --model doubtful", False),
        ("run --model broken", False),
        ("compact shop.main.events", True),
        ("archive --model shop.main.events --older-than 1d --column synced", True),
    ]:
        assert (project.command(*command.split()).code == 0) == succeeds, command


def write(destination):
    destination.mkdir(exist_ok=True)
    with TemporaryDirectory() as folder:
        project = project_in(Path(folder).resolve() / "shop")
        for command in [
            "tick --now 2027-01-01T00:30:00Z",
            "tick --now 2027-01-01T01:30:00Z",
            "run --model total",
            "run --model total",
            "branch create try",
            "state schedule pause bronze",
            "plan --pipeline bronze.models",
            "plan --filter tenant=zed --parallel 1 --force-rebuild",
        ]:
            assert project.command(*command.split()).code == 0, command
        _leave_every_kind_of_record(project)
        _anonymize(project)
        shutil.copy(project.state, destination / "state.db")
        shutil.copytree(project.root / ".rocky" / "plans", destination / "plans")
        for report in REPORTS:
            text = project.command(*report.split()).stdout.replace(str(project.root), "")
            (destination / f"{report.replace(' ', '_')}.json").write_text(text)


def _anonymize(project):
    with closing(sqlite3.connect(project.state, isolation_level=None)) as store:
        store.executescript("""
            UPDATE runs SET hostname = 'host', triggering_identity = NULL;
            UPDATE schedule_claims SET hostname = 'host';
            UPDATE branches SET created_by = NULL;
            UPDATE executions SET warehouse = 'shop.duckdb';
        """)
        for table, column in _WITH_PATHS:
            store.execute(
                f"UPDATE {table} SET {column} = replace({column}, ?, '/shop')", [str(project.root)]
            )
        store.execute("VACUUM")


if __name__ == "__main__":
    write(Path(__file__).parent / SCHEMA_VERSION)
