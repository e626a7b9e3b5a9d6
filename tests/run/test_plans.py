"""`rocky plan`, `rocky apply` and `rocky emit-sql`."""

import json

import pytest

from tests.harness import EPHEMERAL, INCREMENTAL, VIEW


@pytest.fixture
def models(shop):
    shop.model("orders", "SELECT id, amount * @var(rate, 1) AS amount FROM raw.orders", schema="a")
    shop.model("total", "SELECT sum(amount) AS n FROM orders")
    return shop


def plan(project, *flags):
    answer = project.command("plan", *flags)
    assert answer.code == 0, answer.stderr
    return answer.json["plan_id"]


def test_a_plan_writes_nothing_until_it_is_applied_with_its_own_flags(models):
    answer = models.command("plan", "--model", "orders", "--var", "rate=2").json
    assert answer["execution_layers"] == [["orders"]]
    assert answer["statements"][0]["sql"].startswith('CREATE OR REPLACE TABLE "shop"."a"."orders"')
    assert models.tables() == {"raw.orders"} and not models.state.exists()
    applied = models.command("apply", answer["plan_id"])
    assert (applied.code, applied.json["command"]) == (0, "run")
    assert models.rows("a.orders") == [(1, 20), (2, 40)]
    assert "main.total" not in models.tables()


@pytest.mark.parametrize(
    "edit",
    [
        lambda saved: saved["statements"][0].update(sql="DROP TABLE raw.orders"),
        lambda saved: saved["request"]["options"].update(full_refresh=True),
        lambda saved: saved.update(note="harmless"),
        lambda saved: saved.clear(),
    ],
)
def test_an_edited_plan_is_refused(models, edit):
    plan_id = plan(models)
    path = models.root / ".rocky" / "plans" / f"{plan_id}.json"
    saved = json.loads(path.read_text())
    edit(saved)
    path.write_text(json.dumps(saved))
    assert "was edited" in models.refused("apply", plan_id)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda p: p.model("total", "SELECT max(amount) AS n FROM orders"), "total"),
        (lambda p: p.write("models/orders.toml", '[target]\nschema = "b"'), "orders, total"),
        (lambda p: p.model("extra", "SELECT 1 AS n"), "extra"),
        (lambda p: (p.root / "models/total.sql").unlink(), "total"),
    ],
)
def test_a_plan_whose_models_changed_is_refused(models, change, named):
    plan_id = plan(models)
    change(models)
    assert f"changed since the plan was made: {named}\n" in models.refused("apply", plan_id)


def test_a_cosmetic_edit_leaves_a_plan_good(models):
    plan_id = plan(models)
    models.model("total", "select SUM(amount) as n\nfrom orders -- tidy")
    assert models.command("apply", plan_id).code == 0
    assert models.rows("total") == [(30,)]


@pytest.mark.parametrize(
    ("plan_id", "message"), [("0" * 64, "there is no plan"), ("../../rocky", "not a plan id")]
)
def test_an_unknown_plan_is_refused(models, plan_id, message):
    assert message in models.refused("apply", plan_id)


def test_the_emitted_script_builds_the_same_tables(models):
    models.model("big", "SELECT * FROM raw.orders WHERE amount > 15; -- note", EPHEMERAL)
    models.model("live", "SELECT id FROM big", VIEW)
    models.model("facts", "SELECT * FROM big WHERE @incremental_filter", INCREMENTAL)
    script = models.command("emit-sql", "--var", "rate=3").stdout
    assert models.tables() == {"raw.orders"}
    models.sql(script)
    assert [models.rows(t) for t in ("total", "live", "(SELECT id FROM facts)")] == [
        [(90,)],
        [(2,)],
        [(2,)],
    ]


def test_emit_sql_writes_a_file_for_each_model_but_never_among_the_models(models, tmp_path):
    models.command("emit-sql", "--model", "total", "--out-dir", tmp_path / "out")
    assert 'FROM "shop"."a"."orders"' in (tmp_path / "out" / "total.sql").read_text()
    assert "inside the models" in models.refused("emit-sql", "--out-dir", models.root / "models")


def test_the_script_covers_snapshots_and_the_partitions_asked_for(shop):
    snapshot = '[strategy]\ntype = "snapshot"\nunique_key = "id"\nupdated_at = "updated_at"'
    by_day = '[strategy]\ntype = "time_interval"\ntime_column = "valid_from"\ngranularity = "day"'
    shop.model("versions", "FROM raw.orders", snapshot)
    window = "valid_from >= @start_date AND valid_from < @end_date"
    shop.model(
        "daily", f"SELECT id, valid_from FROM versions WHERE is_current AND {window}", by_day
    )
    shop.sql(shop.command("emit-sql", "--partition", "2026-01-02").stdout)
    assert shop.rows("daily", "id") == [(2,)]
