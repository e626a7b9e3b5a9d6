"""The programs that the Dagster cases time. Each ends by checking what it did."""

_MATERIALIZE = """
quiet = {{"loggers": {{"console": {{"config": {{"log_level": "ERROR"}}}}}}}}
result = defs.resolve_implicit_global_asset_job_def().execute_in_process(run_config=quiet)
assert len(result.get_asset_materialization_events()) == {models}
"""
_LOAD = """
repository = defs.get_repository_def()
repository.load_all_definitions()
assert len(repository.asset_graph.materializable_asset_keys) == {models}
"""

ROCKY = """
import dagster as dg
from rocky_dagster import rocky_definitions

defs = rocky_definitions(".")
"""
DBT = """
import dagster as dg
from dagster_dbt import DbtCliResource, dbt_assets

@dbt_assets(manifest="target/manifest.json")
def models(context: dg.AssetExecutionContext, dbt: DbtCliResource):
    yield from dbt.cli(["run"], context=context).stream()

defs = dg.Definitions(assets=[models], resources={"dbt": DbtCliResource(project_dir=".")})
"""
BARE = """
import json
import dagster as dg

with open("graph.json") as file:
    specs = [dg.AssetSpec(name, deps=deps) for name, deps in json.load(file).items()]

@dg.multi_asset(specs=specs, can_subset=True)
def models():
    for spec in specs:
        yield dg.MaterializeResult(asset_key=spec.key)

defs = dg.Definitions(assets=[models])
"""


def materializing(definitions: str, models: int) -> str:
    return definitions + _MATERIALIZE.format(models=models)


def loading(definitions: str, models: int) -> str:
    return definitions + _LOAD.format(models=models)
