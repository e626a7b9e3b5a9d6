"""Under `dagster dev`, only a person publishes an edit."""

import sqlite3
from contextlib import closing
from types import SimpleNamespace

import dagster as dg
import pytest

from rocky_dagster import RockyResource, rocky_demand_sensor, rocky_source_sensor
from rocky_dagster.context import is_started_by_a_person
from rocky_engine.features.scheduling import drafts
from tests.dagster_integration.assets.support import decisions, definitions, key, materialize
from tests.dagster_integration.sensors.support import POSITIVE, Daemon, load, names, observations
from tests.governance.support import tagged
from tests.harness import EPHEMERAL, THIRD_ORDER

SCHEDULED = {"dagster/schedule_name": "nightly"}
PUBLISHED = "SELECT id, amount FROM raw.orders"
EDITED = "SELECT id, amount * 2 AS amount FROM raw.orders"


@pytest.fixture(autouse=True)
def dagster_dev(monkeypatch, shop):
    monkeypatch.setenv("DAGSTER_IS_DEV_CLI", "1")
    shop.model("orders", PUBLISHED, POSITIVE)
    shop.model("tally", "SELECT count(*) AS n FROM raw.orders")


@dg.asset(key=key("copy", "py"), deps=[key("report")])
def copy(rocky: RockyResource):
    with rocky.connect() as connection:
        connection.execute("CREATE SCHEMA IF NOT EXISTS py")
        connection.execute("CREATE OR REPLACE TABLE py.copy AS FROM report")


def scheduled(shop, instance, **arguments):
    """On definitions that are loaded anew, as after a reload."""
    return materialize(definitions(shop, **arguments), instance, tags=SCHEDULED)


def test_a_schedule_leaves_out_a_draft_and_its_readers_until_a_person_publishes(shop, instance):
    shop.model("last", "FROM py.copy")
    assert len(decisions(scheduled(shop, instance, assets=[copy]))) == 4  # the first build
    shop.model("orders", EDITED)
    shop.sql(THIRD_ORDER)

    result = scheduled(shop, instance, assets=[copy])
    assert [shop.rows(t) for t in ("report", "last", "tally")] == [[(30,)], [(30,)], [(3,)]]
    assert len(result.get_asset_materialization_events()) == 1
    assert not result.get_asset_check_evaluations()
    for asset in key("orders"), key("report"), copy.key, key("last"):
        [seen] = observations(instance, asset)
        assert "materialize orders yourself" in seen.description
        assert seen.data_version is None
        assert seen.description in [e.user_message for e in instance.all_logs(result.run_id)]

    materialize(definitions(shop, assets=[copy]), instance, key("orders"))
    scheduled(shop, instance, assets=[copy])
    assert shop.rows("last") == [(120,)]


@pytest.mark.parametrize("builder", [rocky_demand_sensor, rocky_source_sensor])
def test_a_model_that_only_shares_a_step_with_a_reader_is_built(shop, instance, builder):
    @dg.asset(key=key("counted", "py"), deps=[key("tally")])
    def counted(rocky: RockyResource):
        with rocky.connect() as connection:
            connection.execute("CREATE SCHEMA IF NOT EXISTS py")
            connection.execute("CREATE OR REPLACE TABLE py.counted AS FROM tally")

    shop.configure('[pipeline.main.schedule]\nfreshness = true\n[freshness]\nwarn_after = "1h"')
    shop.model("last", "FROM py.copy")
    shop.model("unrelated", "FROM py.counted")
    shop.sql(
        "CREATE SCHEMA py; CREATE TABLE py.copy AS SELECT 0; CREATE TABLE py.counted AS SELECT 0"
    )
    shop.run("--exclude", "report")  # in two parts, so that the pipeline is due
    shop.run("--model", "report")
    shop.model("orders", EDITED)
    shop.sql(THIRD_ORDER)

    daemon = Daemon(instance, *load(shop, builder, assets=[copy, counted]))
    for _ in range(2):
        for request in daemon.tick().run_requests:
            daemon.launch(request)
    assert daemon.skip_message()
    assert [shop.rows(t) for t in ("report", "last", "unrelated")] == [[(30,)], [(0,)], [(3,)]]
    assert len(observations(instance, key("last"))) == 1


def test_seeds_ephemeral_parents_new_models_and_new_parents_are_drafts(shop, instance):
    shop.write("seeds/rates.csv", "rate\n1\n")
    shop.model("rated", "FROM rates")
    shop.model("inner_part", "SELECT 1 AS n", EPHEMERAL)
    shop.model("outer_part", "FROM inner_part")
    shop.run()
    shop.model("fresh", "SELECT 1 AS n")
    loaded = definitions(shop)
    shop.write("seeds/rates.csv", "rate\n2\n")
    shop.model("inner_part", "SELECT 2 AS n")
    shop.model("report", "FROM tally")

    assert decisions(materialize(loaded, instance, tags=SCHEDULED)).keys() == {"orders", "tally"}
    assert [shop.rows(t) for t in ("rated", "outer_part", "report")] == [[(1,)], [(1,)], [(30,)]]
    assert "main.fresh" not in shop.tables()
    shop.run()
    assert len(decisions(scheduled(shop, instance))) == 7


SETTINGS = """
[vars]
least = 0
[mask]
pii = "redact"
other = "none"
[classifications]
masked_schema = "masked"
"""


@pytest.fixture
def governed(shop):
    shop.configure(SETTINGS)
    shop.model("large", "SELECT id FROM raw.orders WHERE amount > @var(least)")
    shop.model("buyers", "SELECT DISTINCT customer FROM raw.orders", tagged(customer="pii"))
    shop.model("named", "FROM buyers")
    shop.run()
    return shop


@pytest.mark.parametrize(
    ("file", "old", "new", "left_out"),
    [
        ("rocky.toml", "least = 0", "least = 15", {"large"}),
        ("rocky.toml", '"redact"', '"none"', {"buyers", "named"}),
        ("rocky.toml", '"masked"', '"open"', {"buyers", "named"}),
        ("models/buyers.toml", '"pii"', '"other"', {"buyers", "named"}),
        ("models/buyers.toml", 'customer = "pii"', "", {"buyers", "named"}),
        ("models/orders.toml", POSITIVE, "", {"orders", "report"}),
        ("rocky.toml", 'other = "none"', 'other = "hash"', set()),
    ],
)
def test_an_edited_setting_is_a_draft(governed, instance, file, old, new, left_out):
    every = {"orders", "report", "tally", "large", "buyers", "named"}
    governed.write(file, (governed.root / file).read_text().replace(old, new))
    assert every - decisions(scheduled(governed, instance)).keys() == left_out
    assert governed.rows("large") == [(1,), (2,)]
    assert governed.rows("masked.buyers") == governed.rows("masked.named") == [("***",)] * 2
    governed.run()
    assert decisions(scheduled(governed, instance)).keys() == every


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [("rocky.toml", '"redact"', '"none"'), ("models/buyers.toml", '"pii"', '"other"')],
)
def test_a_person_publishes_only_the_masks_of_what_they_chose(governed, instance, file, old, new):
    governed.write(file, (governed.root / file).read_text().replace(old, new))
    materialize(definitions(governed), instance, key("tally"))
    assert governed.rows("masked.buyers") == governed.rows("masked.named") == [("***",)] * 2
    materialize(definitions(governed), instance, key("buyers"))
    assert governed.rows("masked.buyers") == governed.rows("buyers")


def test_the_view_of_a_draft_does_not_bring_weaker_masks_back(governed, instance):
    governed.configure(SETTINGS + '[mask.dev]\npii = "none"\n[mask.prod]\npii = "redact"')
    governed.model("people", "SELECT DISTINCT customer FROM raw.orders", tagged(customer="pii"))
    governed.run("--env", "dev")
    governed.model("buyers", "SELECT customer FROM raw.orders")
    scheduled(governed, instance, env="prod")
    governed.run()
    assert governed.rows("masked.people") == governed.rows("masked.buyers") == [("***",)] * 2


def test_a_variable_that_a_run_was_given_is_no_edit(governed, instance):
    governed.run("--var", "least=15")
    assert "large" in decisions(scheduled(governed, instance))
    assert governed.rows("large") == [(1,), (2,)]


def test_a_record_without_settings_vouches_for_an_unedited_project(governed, instance):
    with closing(sqlite3.connect(governed.state)) as store, store:
        store.execute("UPDATE runs SET request = json_remove(request, '$.settings', '$.warehouse')")
    assert len(decisions(scheduled(governed, instance))) == 6


def test_a_draft_seed_is_not_loaded_for_a_reader_of_a_users_view(shop, instance):
    shop.write("seeds/rates.csv", "rate\n1\n")
    shop.run()
    shop.sql("CREATE VIEW raw.rates AS FROM seeds.rates")
    shop.model("rated", "FROM raw.rates")
    shop.run()
    shop.write("seeds/rates.csv", "rate\n2\n")
    scheduled(shop, instance)
    assert shop.rows("seeds.rates") == shop.rows("rated") == [(1,)]


def test_materializing_a_reader_loads_a_new_seed_but_does_not_publish_an_edited_one(shop, instance):
    shop.run()
    shop.write("seeds/rates.csv", "rate\n1\n")
    shop.model("rated", "FROM rates")
    loaded = definitions(shop)
    materialize(loaded, instance, key("rated"))
    shop.write("seeds/rates.csv", "rate\n2\n")
    result = materialize(loaded, instance, key("rated"))
    assert shop.rows("seeds.rates") == shop.rows("rated") == [(1,)]
    assert any("rates is a draft" in e.user_message for e in instance.all_logs(result.run_id))
    materialize(loaded, instance, key("rates", "seeds"), key("rated"))
    assert shop.rows("rated") == [(2,)]


def test_a_seed_that_the_user_loads_is_no_draft(shop, instance):
    shop.write("seeds/rates.csv", "rate\n1\n")
    shop.model("rated", "FROM rates")
    shop.run()
    shop.write("seeds/rates.csv", "rate\n2\n")
    own = dg.AssetSpec(key("rates", "seeds"))
    assert "rated" in decisions(scheduled(shop, instance, assets=[own]))


def test_without_the_store_the_stamps_tell(shop, instance):
    shop.run()
    shop.state.unlink()
    shop.model("orders", EDITED)
    assert decisions(scheduled(shop, instance)).keys() == {"tally"}
    assert shop.rows("report") == [(30,)]


def test_an_edit_saved_as_the_step_starts_is_not_published(shop, instance, monkeypatch):
    shop.run()
    monkeypatch.setattr(drafts, "find_drafts", lambda *_: shop.model("orders", EDITED) or [])
    assert "orders" in decisions(scheduled(shop, instance))
    assert EDITED in (shop.root / "models" / "orders.sql").read_text()
    assert shop.rows("report") == [(30,)]


def test_a_seed_saved_after_the_step_has_compiled_is_not_published(shop, instance, monkeypatch):
    shop.write("seeds/rates.csv", "rate\n1\n")
    shop.model("rated", "FROM rates")
    shop.run()

    def save_an_edit(*_):
        shop.write("seeds/rates.csv", "rate\n2\n")
        return []

    monkeypatch.setattr(drafts, "find_drafts", save_an_edit)
    with pytest.raises(dg.Failure, match="edited as the run started"):
        scheduled(shop, instance, force_rebuild=True)
    assert shop.rows("seeds.rates") == shop.rows("rated") == [(1,)]


RETRY = {"dagster/retry_number": "1"}


@pytest.mark.parametrize(
    ("chain", "by_person"),
    [
        ([{"dagster/backfill": "b"}], True),
        ([{"dagster/backfill": "b", "dagster/tick": "1"}], False),
        ([{"dagster/tick": "1", "dagster/parent_backfill_id": "b"}], False),
        ([{"dagster/auto_materialize": "true"}], False),
        ([SCHEDULED, SCHEDULED | RETRY], False),
        ([SCHEDULED, SCHEDULED], False),
        ([SCHEDULED, SCHEDULED | RETRY, SCHEDULED | RETRY], False),
        ([{}, RETRY], True),
    ],
)
def test_who_started_a_run(instance, chain, by_person):
    """Each run of the chain repeats the one before it."""
    run = None
    for tags in chain:
        parent = run and run.run_id
        run = dg.DagsterRun("job", tags=tags, parent_run_id=parent, root_run_id=parent)
        instance.add_run(run)
    context = SimpleNamespace(run=run, instance=instance)
    assert is_started_by_a_person(context) is by_person


def test_a_target_and_a_deployment_build_edits(shop, instance, monkeypatch):
    shop.run()
    shop.model("orders", EDITED)
    scheduled(shop, instance, target="dev")
    assert (shop.rows("dev_main.report"), shop.rows("report")) == ([(60,)], [(30,)])
    monkeypatch.delenv("DAGSTER_IS_DEV_CLI")
    scheduled(shop, instance)
    assert shop.rows("report") == [(60,)]


@pytest.mark.parametrize(("ending", "total"), [("published", 120), ("undone", 60)])
def test_the_source_sensor_keeps_the_change_for_what_it_left_out(shop, instance, ending, total):
    daemon = Daemon(instance, *load(shop, rocky_source_sensor, assets=[copy]))

    def launch():
        [request] = daemon.tick().run_requests
        daemon.launch(request)
        return names(request)

    launch()
    shop.sql(THIRD_ORDER)
    shop.model("orders", EDITED)
    launch()
    assert (shop.rows("py.copy"), shop.rows("tally")) == ([(30,)], [(3,)])
    for _ in range(2):
        waits, assets = daemon.skip_message().split(": ")
        assert waits == "These wait until you materialize the draft of orders, or undo it"
        assert assets == "shop/main/orders, shop/main/report, shop/py/copy."

    if ending == "published":
        shop.run("--model", "orders")
    else:
        shop.model("orders", PUBLISHED)
    assert launch() == ["copy", "orders", "report"]
    assert shop.rows("py.copy") == [(total,)]
    assert daemon.skip_message() == "No source has changed."
