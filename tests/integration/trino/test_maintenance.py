"""`compact`, `archive` and `profile-storage` on Iceberg tables."""

from datetime import UTC, datetime

from rocky_dagster import RockyProject, rocky_compaction_schedule
from rocky_engine.adapters.trino.client import TrinoClient
from rocky_engine.adapters.trino.session import TrinoSession
from rocky_engine.errors import FailureKind, WarehouseError
from tests.dagster_integration.assets.support import QUIET
from tests.features.branches.support import ok

GATE = '[run]\nskip_unchanged = true\nskip_evidence = "content"'
NOW = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S}"


def apply(site, command, *arguments):
    return site.command(command, "apply", ok(site, command, *arguments).json["plan_id"])


def archive(site, *where):
    return apply(site, "archive", *where, "--older-than", "1d", "--column", "updated_at")


def count(site, schema, table):
    return site.sql(f'SELECT count(*) FROM {schema}."{table}"')[0][0]


def test_a_compaction_rebuilds_nothing_and_an_archive_that_is_cut_off_does(site, monkeypatch):
    site.configure(GATE)
    site.add_order((3, "c", 30, NOW))
    site.model("m", "SELECT * FROM raw.orders")
    site.model("reader", "SELECT count(*) AS n FROM m")
    site.run()

    assert apply(site, "compact", f"{site.catalog}.raw.orders").code == 0
    assert count(site, "raw", "orders$files") == 1
    again = apply(site, "compact", f"{site.catalog}.raw.orders")
    assert again.json["statements"][1]["result"] == "nothing to rewrite"
    site.sql("ALTER TABLE raw.orders EXECUTE expire_snapshots(retention_threshold => '0s')")
    schedule = rocky_compaction_schedule(RockyProject(site.root), apply=True)
    assert schedule.job.execute_in_process(run_config=QUIET).success

    assert site.run().skipped == {"m", "reader"}

    send = TrinoSession._send

    def lost_after_delete(session, sql):
        answer = send(session, sql)
        if "DELETE FROM" in sql:
            raise WarehouseError("the server went away", FailureKind.CONNECTION_FAILED)
        return answer

    with monkeypatch.context() as patch:
        patch.setattr(TrinoSession, "_send", lost_after_delete)
        assert archive(site, "--model", f"{site.catalog}.main.m").code == 1

    assert site.run("--model", "reader").built == {"reader"}
    assert site.rows("main.reader") == [(1,)]


def test_an_archive_moves_the_stamp_and_keeps_the_catalogs_minimum(site, monkeypatch):
    site.add_order((3, "c", 30, NOW))
    site.model("m", "SELECT * FROM raw.orders")
    site.run()
    site.model("unbuilt", "SELECT 1 AS id")
    stamp = (
        "SELECT comment FROM system.metadata.table_comments "
        f"WHERE catalog_name = '{site.catalog}' AND schema_name = 'main'"
    )
    [(before,)] = site.sql(stamp)

    answer = archive(site, "--catalog", site.catalog)

    assert answer.json["statements"][0]["result"] == "rows deleted: 2"
    assert "unbuilt does not exist" in answer.stderr
    assert site.sql('SELECT sum(record_count) FROM main."m$files"') == [(1,)]
    assert count(site, "main", "m$snapshots") == 1
    [(after,)] = site.sql(stamp)
    assert after != before and "pending" not in after and after.split()[2:] == before.split()[2:]

    connect = TrinoClient.__init__

    def with_trinos_default(client, *arguments):
        connect(client, *arguments)
        client.send(f"SET SESSION {site.catalog}.expire_snapshots_min_retention = '7d'")

    monkeypatch.setattr(TrinoClient, "__init__", with_trinos_default)
    answer = archive(site, "--model", f"{site.catalog}.raw.orders")
    assert "last 168 hours stay" in answer.json["statements"][-1]["result"]
    assert site.rows("raw.orders", "id") == [(3,)]


def test_what_is_refused_and_what_a_profile_measures(site):
    orders = f"{site.catalog}.raw.orders"
    flags = ("--model", orders, "--older-than", "1d", "--column", "amount")
    plan_id = ok(site, "archive", *flags).json["plan_id"]
    assert "not a date or timestamp" in site.refused("archive", "apply", plan_id)

    profile = ok(site, "profile-storage", orders).json
    assert profile["recommendations"][3]["recommended_encoding"] == "delta + run-length"
    assert site.sql(profile["profile_sql"])[0] == ("id", 2, 2, 2)

    site.configure(host=site.cluster.url.replace("127.0.0.1", "localhost"))
    assert "not those that the plan was made for" in site.refused("archive", "apply", plan_id)
