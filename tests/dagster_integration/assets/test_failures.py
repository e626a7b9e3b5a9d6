"""A failure holds back what is below it, and nothing else."""

import os
import time
from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest

from rocky_dagster import RockyProject, RockyResource, rocky_definitions
from rocky_engine.state.store import open_store
from rocky_engine.state.tables import runs
from tests.dagster_integration.assets.support import definitions, events, key, materialize
from tests.harness import THIRD_ORDER, VIEW

START = datetime(2026, 1, 1, tzinfo=UTC)
BROKEN = "SELECT id, error('broken') AS amount FROM {}"
NOT_NULL = '[[tests]]\ntype = "not_null"\ncolumn = "id"\n'
MODELS = {"orders", "report", "large", "listing", "customers", "ranking"}


def reader(name, model):
    """A Python asset that copies a model's row count into a table of its own."""

    @dg.asset(name=name, deps=[key(model)])
    def asset(rocky: RockyResource):
        with rocky.connect() as connection:
            connection.execute(f"CREATE OR REPLACE TABLE {name} AS SELECT count(*) FROM {model}")

    return asset


@pytest.fixture
def shop(shop):
    """orders -> report, listing, large -> forecast; customers -> ranking, mailing."""
    shop.model("large", "SELECT id, amount FROM orders WHERE amount > 10", NOT_NULL)
    shop.model("listing", "SELECT id FROM orders", NOT_NULL + '[classification]\nid = "pii"')
    shop.model("customers", "SELECT id, amount FROM raw.orders", NOT_NULL)
    shop.model("ranking", "SELECT id FROM customers JOIN orders USING (id)", NOT_NULL)
    return shop


def readers():
    return [reader("forecast", "large"), reader("mailing", "customers")]


def run(shop, instance, assets=None, asset_selection=(), **settings):
    defs = definitions(shop, assets=readers() if assets is None else assets)
    return materialize(defs, instance, *asset_selection, raise_on_error=False, **settings)


def logged(instance, result, kind):
    return [entry.dagster_event for entry in instance.all_logs(result.run_id, kind)]


def built(instance, result):
    found = logged(instance, result, dg.DagsterEventType.ASSET_MATERIALIZATION)
    return sorted(event.asset_key.path[-1] for event in found)


def unchecked(instance, result):
    """The assets with a check that has no result, which Dagster shows as failed."""
    planned = logged(instance, result, dg.DagsterEventType.ASSET_CHECK_EVALUATION_PLANNED)
    done = logged(instance, result, dg.DagsterEventType.ASSET_CHECK_EVALUATION)
    keys = [{e.event_specific_data.asset_check_key for e in found} for found in (planned, done)]
    return {check.asset_key.path[-1] for check in keys[0] - keys[1]}


@pytest.mark.parametrize(
    ("broken", "parent", "below"),
    [
        ("report", "orders", set()),
        ("report", "raw.misspelt", set()),
        ("large", "orders", {"forecast"}),
        ("large", "raw.misspelt", {"forecast"}),
        ("customers", "raw.orders", {"ranking", "mailing"}),
        ("orders", "raw.orders", {"report", "large", "listing", "ranking", "forecast"}),
    ],
)
def test_a_broken_model_holds_back_what_is_below_it(shop, instance, broken, parent, below):
    shop.model(broken, BROKEN.format(parent))
    result = run(shop, instance)

    healthy = (MODELS | {"forecast", "mailing"}) - below - {broken}
    assert not result.success
    assert built(instance, result) == sorted(healthy)
    assert shop.tables() == {"raw.orders", *(f"main.{name}" for name in healthy)}
    assert unchecked(instance, result).isdisjoint(healthy)
    for name, rows in {"forecast": [(1,)], "mailing": [(2,)], "listing": [(1,), (2,)]}.items():
        assert name not in healthy or shop.rows(name) == rows


def test_a_failed_check_holds_back_as_little(shop, instance):
    shop.model("large", "SELECT NULL AS id FROM orders")
    result = run(shop, instance)
    assert not result.success
    assert built(instance, result) == sorted({*MODELS, "mailing"} - {"large"})


def test_what_a_step_takes_over_is_not_stale(shop, instance):
    shop.model("large", BROKEN.format("orders"))
    found = events(run(shop, instance))
    for parent in ("orders", "customers"):
        read = found["ranking"][f"dagster/input_data_version/shop/main/{parent}"]
        assert read == found[parent]["dagster/data_version"]
    spec = definitions(shop).resolve_assets_def(key("ranking")).specs_by_key[key("ranking")]
    assert found["ranking"]["dagster/code_version"] == spec.code_version


def test_a_step_takes_over_the_partitions_of_the_run(shop, instance):
    shop.model("large", BROKEN.format("orders"))
    shop.model(
        "daily",
        "SELECT id, updated_at FROM raw.orders JOIN orders USING (id) "
        "WHERE updated_at >= @start_date AND updated_at < @end_date",
        '[strategy]\ntype = "time_interval"\ntime_column = "updated_at"\ngranularity = "day"\n'
        'first_partition = "2026-01-01"',
    )
    assert not run(shop, instance, partition_key="2026-01-02").success
    assert shop.rows("daily", "id") == [(2,)]
    assert instance.get_materialized_partitions(key("daily")) == {"2026-01-02"}


def test_a_check_of_the_users_on_a_healthy_model_runs(shop, instance):
    @dg.asset_check(asset=key("customers"))
    def looks_right():
        return dg.AssetCheckResult(passed=True)

    shop.model("report", BROKEN.format("orders"))
    result = run(shop, instance, [looks_right])
    assert not result.success
    assert unchecked(instance, result) == set()


def test_a_step_takes_over_nothing_behind_a_failed_check_of_the_users(shop, instance):
    @dg.asset_check(asset=key("customers"), blocking=True)
    def looks_right():
        return dg.AssetCheckResult(passed=False)

    shop.model("large", BROKEN.format("orders"))
    run(shop, instance, [looks_right, *readers()])
    assert {"main.listing", "main.ranking"} & shop.tables() == {"main.listing"}


def test_a_broken_python_asset_holds_back_only_its_readers(shop, instance):
    @dg.asset(key=key("rates", "raw"))
    def rates():
        raise RuntimeError("the service is down")

    shop.sql("CREATE TABLE raw.rates AS SELECT 2 AS rate")
    shop.model("priced", "SELECT amount * rate AS price FROM orders, raw.rates")
    result = run(shop, instance, [rates])
    assert not result.success
    assert built(instance, result) == sorted(MODELS)


def test_a_model_still_waits_for_one_that_it_reads_through_a_view_of_the_users(shop, instance):
    run(shop, instance)
    shop.sql("CREATE VIEW raw.shown AS FROM main.listing")
    shop.model("counted", "SELECT id FROM raw.shown")
    shop.sql(THIRD_ORDER)
    assert run(shop, instance, [reader("tally", "counted")]).success
    assert shop.rows("tally") == [(3,)]


def test_a_checked_view_changes_together_with_its_parent(shop, instance):
    shop.model("shown", "SELECT id FROM customers", VIEW + NOT_NULL)
    assert run(shop, instance).success
    shop.model("customers", "SELECT id AS number FROM raw.orders", "")
    shop.model("ranking", "SELECT number AS id FROM customers")
    shop.model("shown", "SELECT number AS id FROM customers")
    assert run(shop, instance).success
    assert shop.rows("shown") == [(1,), (2,)]


def test_a_draft_holds_back_only_what_is_below_it(shop, instance, monkeypatch):
    run(shop, instance)
    monkeypatch.setenv("DAGSTER_IS_DEV_CLI", "1")
    shop.model("customers", "SELECT id, 0 AS amount FROM raw.orders")
    shop.sql(THIRD_ORDER)
    result = run(shop, instance, tags={"dagster/schedule_name": "nightly"})
    assert result.success
    assert built(instance, result) == ["forecast", "large", "listing", "orders", "report"]
    assert (shop.rows("report"), shop.rows("customers")) == ([(60,)], [(1, 10), (2, 20)])


def test_a_budget_counts_all_the_steps_of_a_run(shop, instance):
    @dg.asset(key=key("rates", "raw"), deps=[key("orders")])
    def rates():
        """It makes the step before it look as if it had taken just the whole budget."""
        shop.sql("CREATE TABLE raw.rates AS SELECT 2 AS rate")
        times = {"started_at": START, "finished_at": START + timedelta(hours=1)}
        with open_store(shop.state) as store, store.transaction() as connection:
            connection.execute(runs.update().values(times))

    shop.configure('[budget]\nmax_duration_ms = 3_600_000\non_breach = "error"')
    shop.model("priced", "SELECT rate FROM raw.rates")
    result = run(shop, instance, [rates], asset_selection=[key("orders"), rates.key, key("priced")])
    [failure] = result.get_step_failure_events()
    assert "max_duration_ms" in failure.step_failure_data.error.message


@pytest.mark.parametrize(("count", "steps"), [(0, 1), (1, 2), (2, 4), (5, 7)])
def test_the_steps_grow_with_the_python_assets_and_not_with_the_models(shop, count, steps):
    """Each set of the Python assets has a model that exactly those read."""
    for number in range(2**5):
        shop.model(f"m{number}", "SELECT 1 AS id")
    reads = ([key(f"m{n}") for n in range(2**5) if n >> bit & 1] for bit in range(count))
    assets = [dg.asset(name=f"r{n}", deps=deps)(lambda: None) for n, deps in enumerate(reads)]
    defs = definitions(shop, assets=assets)
    assert len({defs.resolve_assets_def(key(f"m{n}")).op.name for n in range(2**5)}) == steps


def slow_job():
    @dg.asset(key=key("rates", "raw"))
    def rates(context: dg.AssetExecutionContext, rocky: RockyResource):
        """It ends only once a step has failed."""
        note = dg.DagsterEventType.STEP_EXPECTATION_RESULT
        while not context.instance.all_logs(context.run.run_id, note):
            time.sleep(0.1)
        with rocky.connect() as connection:
            connection.execute("CREATE TABLE raw.rates AS SELECT 2 AS rate")

    project = RockyProject(os.environ["SHOP_ROOT"])
    defs = rocky_definitions(project, assets=[rates, reader("forecast", "large")])
    executor = dg.multiprocess_executor.configured({"max_concurrent": 2})
    models = map(key, ("orders", "large", "priced"))
    job = dg.define_asset_job("all", [*models, rates.key], executor_def=executor)
    return dg.Definitions.merge(defs, dg.Definitions(jobs=[job])).resolve_job_def("all")


def test_a_failing_step_waits_for_a_python_asset_in_another_process(
    shop, stored_instance, monkeypatch
):
    shop.model("large", BROKEN.format("orders"))
    shop.model("priced", "SELECT amount * rate AS price FROM orders, raw.rates")
    monkeypatch.setenv("SHOP_ROOT", str(shop.root))
    with dg.execute_job(dg.reconstructable(slow_job), stored_instance) as result:
        assert not result.success
    assert shop.rows("priced") == [(20,), (40,)]
