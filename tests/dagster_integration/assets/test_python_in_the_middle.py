"""orders (SQL) -> scores (Python) -> final (SQL), where final also reads orders and rates."""

import os

import dagster as dg
import pytest

from rocky_dagster import RockyProject, RockyResource, rocky_definitions
from tests.dagster_integration.assets.support import (
    decisions,
    definitions,
    events,
    key,
    materialize,
)
from tests.harness import THIRD_ORDER, VIEW

SELECTION = (key("orders"), key("scores", "raw"), key("final"))


@dg.asset(key=key("scores", "raw"), deps=[key("orders")])
def scores(rocky: RockyResource):
    if os.environ.get("SCORES_FAIL"):
        raise RuntimeError("the model server is down")
    with rocky.connect(write_production=True) as connection:
        orders = rocky.project.table("orders")
        connection.execute(
            f"CREATE OR REPLACE TABLE raw.scores AS SELECT id, id AS n FROM {orders}"
        )


@pytest.fixture
def shop(shop):
    shop.model("rates", "SELECT count(*) AS rate FROM raw.orders")
    shop.model(
        "final",
        "SELECT sum(amount * n) AS total, max(rate) AS rate "
        "FROM orders JOIN raw.scores USING (id), rates",
    )
    return shop


def test_each_half_runs_in_its_turn(shop, instance):
    defs = definitions(shop, assets=[scores])
    materialize(defs, instance)
    assert shop.rows("final") == [(50, 2)]
    assert set(decisions(materialize(defs, instance)).values()) == {"skip"}
    shop.sql(THIRD_ORDER)
    materialize(defs, instance)
    assert shop.rows("final") == [(140, 3)]


def test_an_option_of_the_run_reaches_both_halves(shop, instance):
    defs = definitions(shop, assets=[scores])
    materialize(defs, instance)
    forced = materialize(defs, instance, config={"force_rebuild": True})
    assert set(decisions(forced).values()) == {"build"}


@pytest.mark.parametrize("by", ["home", "state", "dagster_run"])
def test_only_what_the_whole_run_leaves_out_is_deferred(shop, instance, by):
    production = materialize(definitions(shop, assets=[scores]), instance)
    shop.sql(THIRD_ORDER)
    state = {"defer_to_state": "models/.rocky-state.db"}
    options = {
        "home": {"defer": True},
        "state": state,
        "dagster_run": state | {"defer_run_id": production.run_id},
    }[by]
    defs = definitions(shop, assets=[scores], target="dev", **options)
    result = materialize(defs, instance, *SELECTION)
    assert shop.rows("dev_main.final") == [(140, 2)]
    assert events(result)["final"]["rocky/deferred"] == {"rates": "shop.main.rates"}
    assert shop.rows("final") == [(50, 2)]
    warnings = [e.user_message for e in instance.all_logs(result.run_id) if e.level == 30]
    assert warnings == []


def development_job():
    project = RockyProject(os.environ["SHOP_ROOT"], target="dev")
    resources = {"rocky": RockyResource(project=project, defer=True)}
    defs = rocky_definitions(project, assets=[scores], resources=resources)
    job = dg.define_asset_job("dev", selection=SELECTION, executor_def=dg.in_process_executor)
    return dg.Definitions.merge(defs, dg.Definitions(jobs=[job])).resolve_job_def("dev")


def test_a_reexecution_does_not_defer_what_its_parent_run_built(shop, stored_instance, monkeypatch):
    materialize(definitions(shop, assets=[scores]), stored_instance)
    shop.sql(THIRD_ORDER)
    monkeypatch.setenv("SHOP_ROOT", str(shop.root))
    monkeypatch.setenv("SCORES_FAIL", "yes")
    job = dg.reconstructable(development_job)
    with dg.execute_job(job, stored_instance) as failed:
        assert not failed.success
    monkeypatch.delenv("SCORES_FAIL")
    again = dg.ReexecutionOptions.from_failure(failed.run_id, stored_instance)
    with dg.execute_job(
        job, stored_instance, reexecution_options=again, raise_on_error=True
    ) as result:
        assert decisions(result) == {"final": "build"}
    assert shop.rows("dev_main.final") == [(140, 2)]


@pytest.mark.parametrize("others", [(), SELECTION[1:2], SELECTION[1:]])
def test_a_checked_view_counts_on_a_child_only_if_a_later_step_builds_it(shop, instance, others):
    shop.model("scored", "SELECT id, n FROM orders LEFT JOIN raw.scores USING (id)")
    view = "SELECT scored.id FROM orders LEFT JOIN scored ON orders.id = scored.id"
    shop.model("live", view, VIEW + '[[tests]]\ntype = "not_null"\ncolumn = "id"')
    defs = definitions(shop, assets=[scores])
    materialize(defs, instance)
    shop.sql(THIRD_ORDER)
    assert not materialize(defs, instance, key("orders"), *others, raise_on_error=False).success
    assert shop.rows("live") == [(1,), (2,)]
    materialize(defs, instance)
    assert shop.rows("live") == [(1,), (2,), (3,)]
