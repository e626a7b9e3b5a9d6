"""Targets, sensors, schedules and drafts, where the project is dbt's."""

import json
from datetime import UTC, datetime

import dagster as dg
import pytest

from rocky_dagster import RockyProject, RockyResource, rocky_definitions, rocky_preview_job
from rocky_engine.loaders.dbt import process
from tests.dagster_integration.assets.conftest import instance, stored_instance
from tests.dagster_integration.assets.support import decisions, definitions, materialize
from tests.dagster_integration.sensors.support import (
    Daemon,
    materializations,
    names,
    observations,
    values,
)
from tests.dbt.harness import PROJECT, call_here
from tests.dbt.test_dagster_runs import (
    TOTALS,
    UNIQUE,
    add_models,
    failure,
    keeps_every_parse,
    origins,
)
from tests.harness import THIRD_ORDER

__all__ = ["instance", "keeps_every_parse", "stored_instance"]

PROFILE = """
shop:
  target: dev
  outputs:
    dev: {type: duckdb, path: ./shop.duckdb, schema: mine}
    own: {type: duckdb, path: own.duckdb}
    prod: {type: duckdb, path: shop.duckdb}
"""
SCHEDULE = '[pipeline.shop.schedule]\ncron = "0 * * * *"'
SCHEDULED = {"dagster/schedule_name": "nightly"}
DOUBLED = "select customer, 2 * sum(amount) as total from {{ ref('staged') }} group by 1"


@pytest.fixture
def shop(shop):
    add_models(shop)
    shop.configure(SCHEDULE)
    return shop


def test_production_is_scheduled_and_the_default_target_defers_to_it(shop, stored_instance):
    instance = stored_instance  # a schedule's tick opens it again
    shop.write("profiles.yml", PROFILE)
    production, mine = definitions(shop, target="prod"), definitions(shop)
    assert "rocky_shop_cron" not in {schedule.name for schedule in mine.schedules}
    hour = datetime.now(UTC).replace(minute=0, second=0, microsecond=0)
    repository = production.get_repository_def()
    with dg.build_schedule_context(instance, hour, repository_def=repository) as context:
        [request] = (
            repository.get_schedule_def("rocky_shop_cron").evaluate_tick(context).run_requests
        )
    materialize(production, instance, *request.asset_selection, tags=request.tags)
    assert shop.rows("main.totals") == [("a", 10), ("b", 20)]

    shop.model("totals", DOUBLED)
    shop.sql(THIRD_ORDER)  # which production's `staged` does not have
    for defs in (mine, production):  # an asset run, and the preview job
        shop.sql("DROP SCHEMA IF EXISTS mine CASCADE")
        Daemon(instance, defs, "rocky_shop_defer_sensor").tick_and_launch()
        assert shop.rows("mine.totals") == [("a", 20), ("b", 40)]
        assert "mine.staged" not in shop.tables()
    assert shop.rows("main.totals") == [("a", 10), ("b", 20)]
    deferred = materializations(instance, TOTALS)[-1].metadata
    assert deferred["rocky/deferred"].value == {"staged": "shop.main.staged"}
    assert origins(deferred["dagster/column_lineage"].value, "total") == [("staged", "amount")]
    assert values(observations(instance, TOTALS), "rocky/preview_place") == ["target dev"]

    with (
        pytest.raises(dg.Failure, match="may only read production's file"),
        mine.resources["rocky"].connect() as connection,
    ):
        connection.execute("DELETE FROM raw.orders")
    with RockyResource(project=RockyProject(shop.root, target="own")).connect() as connection:
        connection.execute("CREATE TABLE t AS SELECT 1")

    shop.write("profiles.yml", PROFILE.replace("target: dev", "target: prod"))
    assert "reload the code" in failure(materialize(mine, instance, raise_on_error=False))


def test_the_sensors_follow_sources_and_outside_runs(shop, instance):
    defs = definitions(shop, skip_unchanged=True)
    # The profile's only output is production, so there is nowhere to preview.
    assert "rocky_shop_defer_sensor" not in {sensor.name for sensor in defs.sensors}
    with pytest.raises(dg.DagsterInvalidDefinitionError, match="outputs `prod` and `dev`"):
        rocky_preview_job(RockyProject(shop.root))
    ledger = Daemon(instance, defs, "rocky_shop_ledger_sensor")
    ledger.tick()

    shop.configure("[budget]\nmax_duration_ms = 1")
    shop.gated()
    Daemon(instance, defs, "rocky_shop_history_sensor").tick()
    assert values(materializations(instance, TOTALS), "rocky/decision") == ["build"]
    assert instance.get_latest_asset_check_evaluation_record(UNIQUE).evaluation.passed
    assert ledger.skip_message() == "New incidents: 1."

    sources = Daemon(instance, defs, "rocky_shop_source_sensor")
    assert decisions(sources.tick_and_launch()) == {"staged": "skip", "totals": "skip"}
    assert sources.skip_message() == "No source has changed."
    shop.sql(THIRD_ORDER)
    [request] = sources.tick().run_requests
    assert names(request) == ["staged", "totals"]
    assert values(
        materializations(instance, dg.AssetKey(["raw", "orders"])), "dagster/row_count"
    ) == [2, 3]


def test_the_source_sensor_watches_the_files_of_an_external_source(shop, instance):
    location = "config: {meta: {external_location: 'data/{name}.csv'}}"
    shop.write(
        "models/files.yml", f"sources: [{{name: files, {location}, tables: [{{name: fx}}]}}]"
    )
    shop.model("rates", "from {{ source('files', 'fx') }}")
    shop.write("data/fx.csv", "rate\n1\n")
    sources = Daemon(instance, definitions(shop), "rocky_shop_source_sensor")
    assert len(sources.tick().run_requests) == 1
    sources.cursor = json.dumps({"seen": json.loads(sources.cursor)["seen"]})  # as if it had run
    assert sources.skip_message() == "No source has changed."
    shop.write("data/fx.csv", "rate\n2\n")
    assert decisions(sources.tick_and_launch()) == {"rates": "build"}
    assert shop.rows("rates") == [(2,)]


def test_under_dagster_dev_only_a_person_publishes_an_edit(shop, instance, monkeypatch):
    monkeypatch.setenv("DAGSTER_IS_DEV_CLI", "1")
    shop.write("dbt_project.yml", PROJECT + "vars: {rate: 1}")
    shop.model("totals", DOUBLED.replace("2", "{{ var('rate') }} * {{ var('unit', 1) }}"))
    kind = "{{ config(materialized=var('kind', 'table')) }}"
    shop.write("models/staged.sql", kind + "from {{ source('raw', 'orders') }}")
    project = RockyProject(shop.root, vars={"unit": "10"})
    rocky = RockyResource(project=project, vars={"kind": "view"})
    defs = rocky_definitions(project, resources={"rocky": rocky})
    materialize(defs, instance, tags=SCHEDULED)
    assert shop.rows("totals") == [("a", 100), ("b", 200)]

    shop.write("dbt_project.yml", PROJECT + "vars: {rate: 2}")
    shop.sql(THIRD_ORDER)
    assert decisions(materialize(defs, instance, tags=SCHEDULED)) == {"staged": "build"}
    assert "materialize totals yourself" in observations(instance, TOTALS)[-1].description
    materialize(defs, instance, TOTALS)
    assert shop.rows("totals") == [("a", 800), ("b", 400)]

    def after_an_edit(*arguments):
        shop.model("totals", DOUBLED)
        return call_here(*arguments)

    monkeypatch.setattr(process, "call", after_an_edit)
    result = materialize(defs, instance, tags=SCHEDULED, raise_on_error=False)
    assert "edited as this run started" in failure(result)
    assert shop.rows("totals") == [("a", 800), ("b", 400)]
