"""Real commands and sensors, on DuckDB with the state in PostgreSQL."""

import dagster as dg
import pytest
from sqlalchemy import func, select

from rocky_dagster import RockyProject, RockyResource, rocky_defer_sensor, rocky_history_sensor
from rocky_engine.state import tables
from rocky_engine.state.schedules import ScheduleRecords
from rocky_engine.state.store import open_store, read_store
from tests.dagster_integration.assets.support import key
from tests.dagster_integration.sensors.support import Daemon, load, materializations, values
from tests.harness import THIRD_ORDER
from tests.state.test_transfer import SKIP, contents

DEV = '[targets.dev]\nschema = "dev"\n'


@pytest.fixture
def ran(shop):
    shop.configure(DEV)
    shop.model("orders", "SELECT id, amount FROM raw.orders")
    shop.model("report", "SELECT sum(amount) AS total FROM orders")
    shop.run(*SKIP)
    return shop


@pytest.fixture
def reader(ran, postgres):
    """The URL of the store for a role that may only read it."""
    database = ran.url.rpartition("/")[2]
    role = f"reader_of_{database}"
    postgres.sql(
        f"""CREATE ROLE {role} LOGIN PASSWORD '{postgres.password}';
        GRANT USAGE ON SCHEMA rocky_state TO {role};
        GRANT SELECT ON ALL TABLES IN SCHEMA rocky_state TO {role}""",
        ran.url,
    )
    return postgres.url(database, role)


def test_every_report_says_what_it_says_of_the_same_store_in_a_file(ran, tmp_path):
    assert ran.run(*SKIP).skipped == {"orders", "report"}
    ran.sql(THIRD_ORDER)
    assert ran.run(*SKIP).built == {"orders", "report"}
    assert ran.rows("report") == [(60,)]
    assert ran.command("branch", "create", "Fix").code == 0
    ran.run("--branch", "fix")
    assert ran.rows("branch__fix.report") == [(60,)]
    ran.model("broken", "SELECT error('a' || chr(0) || 'b')")
    assert ran.command("run").code != 0
    assert not list(ran.root.rglob("*.db"))

    file = tmp_path / "copy.db"
    ran.command("state", "export", file)
    assert ran.command("history").json["count"] == 5
    for command in (
        "history --audit",
        "history --model report --rolling-stats",
        "cost latest",
        "cost --since 2020-01-01",
        "explain report",
        "trace latest",
        "replay latest",
        "metrics orders --trend",
        "optimize",
        "branch list",
        "branch show fix",
    ):
        answer = ran.command(*command.split())
        assert answer.code == 0, answer.stderr
        assert answer.json == ran.command("--state-path", file, *command.split()).json, command
    assert ran.command("doctor", "--check", "state").json["overall"] == "healthy"
    assert ran.command("catalog").json["assets"][-1]["columns"][0]["data_type"] == "HUGEINT"


def test_a_sweep_costs_no_skip(ran):
    ran.run(*SKIP)
    ran.configure("[state.retention]\nmax_age_days = 0\nmin_runs_kept = 0")
    report = ran.command("state", "retention", "sweep").json
    assert (report["runs_deleted"], report["runs_kept"], report["audit_deleted"]) == (1, 1, 2)
    assert ran.run(*SKIP).skipped == {"orders", "report"}


def test_namespaces_and_other_tables_share_one_database(project, postgres):
    postgres.sql("CREATE TABLE public.runs (theirs int)", project.url)
    project.model("a", "SELECT 1")
    project.configure(state='namespacing = "pipeline"')
    project.run()
    assert project.command("--state-namespace", "Ci-1.x", "branch", "create", "b").code == 0
    own = project.command("state").json
    assert (own["counts"]["runs"], own["counts"]["branches"]) == (1, 0)
    assert project.command("--state-path", own["state_path"], "history").json["count"] == 1
    query = "SELECT schemaname FROM pg_tables WHERE tablename = 'runs' ORDER BY 1"
    schemas = [name for (name,) in postgres.sql(query, project.url)]
    assert schemas == ["public", "rocky_state__Ci-1.x", "rocky_state__main"]
    error = project.refused("--state-path", f"{project.url}?schema=public", "run")
    assert "not a state store" in error


def test_a_reader_sees_one_snapshot_and_holds_up_no_writer(address):
    counted = select(func.count()).select_from(tables.schedule_holds)
    with open_store(address) as writer, read_store(address) as store:
        with store.transaction() as connection:
            assert connection.scalar(counted) == 0
            with writer.transaction() as writing:
                ScheduleRecords(writing, "main").set_paused(True)
            assert connection.scalar(counted) == 0
        with store.transaction() as connection:
            assert ScheduleRecords(connection, "main").is_paused()


def test_a_read_only_role_defers_and_no_plan_keeps_its_password(ran, reader, tmp_path, monkeypatch):
    before, own = contents(ran.state), ["--state-path", tmp_path / "dev.db"]
    flags = ["--target", "dev", "--model", "report", "--defer", "--defer-to-state", reader]
    assert ran.command(*own, "run", *flags).built == {"report"}
    assert ran.rows("dev.report") == [(30,)] and "dev.orders" not in ran.tables()

    plan_id = ran.command(*own, "plan", *flags).json["plan_id"]
    for file in (own[1], *(ran.root / ".rocky" / "plans").iterdir()):
        assert b"postgresql://" in file.read_bytes()
        assert ran.password.encode() not in file.read_bytes()
    assert "PGPASSWORD" in ran.refused(*own, "apply", plan_id)
    monkeypatch.setenv("PGPASSWORD", ran.password)
    assert ran.command(*own, "apply", plan_id).built == {"report"}

    assert "[not-permitted]" in ran.refused("--state-path", reader, "run")
    assert "could not write" in ran.command("--state-path", reader, "doctor").stdout
    assert contents(ran.state) == before


def test_a_role_that_may_not_look_is_not_told_that_the_store_is_empty(ran, reader, postgres):
    role = reader.split("//")[1].split(":")[0]
    postgres.sql(f"REVOKE USAGE ON SCHEMA rocky_state FROM {role}", ran.url)
    assert "[not-permitted]" in ran.refused("--state-path", reader, "history")


def test_a_resumed_run_takes_the_password_from_the_project(ran):
    ran.model("report", "SELECT error('broken') AS total FROM orders")
    flags = ["--target", "dev", "--model", "report", "--defer", "--defer-to-state", ran.url]
    assert ran.command("run", *flags).code == 1
    assert ran.password not in str(contents(ran.state))
    ran.model("report", "SELECT max(amount) AS total FROM orders")
    ran.run("--resume-latest")
    assert ran.rows("dev.report") == [(20,)]


def test_the_history_sensor_reports_each_outside_run_once(ran):
    with dg.DagsterInstance.ephemeral() as instance:
        daemon = Daemon(instance, *load(ran, rocky_history_sensor))
        daemon.tick()
        second = ran.run().json["run_id"]
        daemon.tick()
        daemon.tick()
        reported = values(materializations(instance, key("report")), "rocky/run_id")
    assert reported[1:] == [second]


@pytest.mark.parametrize("given_to", ["sensor", "resource", "variable"])
def test_the_defer_sensor_builds_an_edit_and_dagster_keeps_no_password(
    ran, reader, given_to, monkeypatch
):
    monkeypatch.setenv("STATE_URL", reader)
    given = {"defer_to_state": dg.EnvVar("STATE_URL") if given_to == "variable" else reader}
    arguments = given if given_to == "sensor" else {"options": given}
    project = {"target": "dev", "state_path": f"{ran.url}?namespace=dev"}
    with dg.DagsterInstance.ephemeral() as instance:
        daemon = Daemon(instance, *load(ran, rocky_defer_sensor, project=project, **arguments))
        ran.model("report", "SELECT max(amount) AS total FROM orders")
        result = daemon.tick_and_launch()
        run = instance.get_run_by_id(result.run_id)
        snapshot = instance.get_job_snapshot(run.job_snapshot_id)
        kept = str([run, snapshot, instance.all_logs(run.run_id), daemon.cursor])
    assert (ran.rows("dev.report"), ran.rows("report")) == ([(20,)], [(30,)])
    assert "defer_to_state" in kept and ran.password not in kept


def test_an_environment_variable_names_the_store(project, monkeypatch):
    with pytest.raises(dg.DagsterInvalidDefinitionError, match="STATE_URL is not set"):
        RockyProject(project.root, state_path=dg.EnvVar("STATE_URL"))
    monkeypatch.setenv("STATE_URL", f"{project.url}?namespace=x")
    found = RockyProject(project.root, state_path=dg.EnvVar("STATE_URL"))
    assert found.state_path == project.state.in_namespace("x")
    assert project.password not in repr(RockyResource(project=found, defer_to_state=project.url))
