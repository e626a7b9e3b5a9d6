from rocky_dagster import RockyProject, rocky_definitions, rocky_preview_job
from tests.dagster_integration.sensors.support import Daemon


def with_standard(shop, job=None):
    project = RockyProject(shop.root)
    return rocky_definitions(project, jobs=[job(project)] if job else [])


def test_they_load_without_a_warehouse_or_a_store(shop):
    for path in (shop.database, shop.state):
        path.write_text("unreadable")
    repository = with_standard(shop).get_repository_def()
    assert {sensor.name: sensor.default_status.value for sensor in repository.sensor_defs} == {
        "rocky_main_defer_sensor": "STOPPED",
        "rocky_main_source_sensor": "STOPPED",
        "rocky_main_spool_sensor": "STOPPED",
        "rocky_main_history_sensor": "RUNNING",
        "rocky_main_ledger_sensor": "RUNNING",
    }
    assert not repository.get_job("rocky_main_preview").asset_layer.executable_asset_keys
    assert not list(shop.root.glob("*.lock"))


def test_the_defer_sensor_runs_a_job_that_replaces_the_default(shop, instance):
    shop.run()
    defs = with_standard(shop, lambda project: rocky_preview_job(project, target="dev"))
    shop.model("report", "SELECT count(*) AS total FROM orders")
    Daemon(instance, defs, "rocky_main_defer_sensor").tick_and_launch()
    assert shop.rows("dev_main.report") == [(2,)]
