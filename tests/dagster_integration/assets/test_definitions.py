"""How a project appears in Dagster, before anything runs."""

import dagster as dg
import duckdb
import pytest

from rocky_dagster import (
    RockyProject,
    RockyResource,
    RockyTranslator,
    rocky_assets,
    rocky_definitions,
)
from tests.dagster_integration.assets.support import decisions, definitions, key, materialize
from tests.harness import EPHEMERAL, Sandbox


def parents(defs):
    graph = defs.resolve_asset_graph()
    return {key: graph.get(key).parent_keys for key in graph.get_all_asset_keys()}


def test_models_and_sources_are_assets_and_ephemeral_edges_pass_through(shop):
    shop.model("big", "SELECT amount FROM orders, raw.rates", EPHEMERAL)
    shop.model("report", "SELECT sum(amount) AS total FROM big")
    defs = definitions(shop, target="dev")
    assert parents(defs) == {
        key("orders", "raw"): set(),
        key("rates", "raw"): set(),
        key("orders"): {key("orders", "raw")},
        key("report"): {key("orders"), key("rates", "raw")},
        dg.AssetKey("rocky_main_runs"): set(),
    }
    assert not defs.resolve_asset_graph().get(key("orders", "raw")).is_materializable


def test_a_users_asset_with_a_sources_key_is_the_parent_in_any_letter_case(shop):
    shop.model("orders", "SELECT id, amount FROM RAW.Orders")
    loader = dg.asset(key=key("orders", "raw"))(lambda: None)
    assert parents(definitions(shop, assets=[loader]))[key("orders")] == {loader.key}


def test_the_code_version_follows_the_logic_and_not_the_layout(shop):
    def version():
        return definitions(shop).resolve_asset_graph().get(key("report")).code_version

    first = version()
    shop.model("report", "select SUM(amount) as total\nfrom orders; -- tidy")
    assert version() == first
    shop.model("report", "SELECT max(amount) AS total FROM orders")
    assert version() != first


def test_loading_opens_no_warehouse_and_needs_no_variable(shop):
    shop.model("report", "SELECT amount FROM orders WHERE id = @var(wanted)")
    with duckdb.connect(shop.database):
        dg.Definitions.validate_loadable(rocky_definitions(shop.root))
    assert not shop.state.exists()


def test_a_broken_model_fails_the_load_with_its_file_and_line(shop):
    shop.model("report", "SELECT 1\nFROM FROM")
    with pytest.raises(
        dg.DagsterInvalidDefinitionError, match=r"models/report\.sql:2: model report"
    ):
        rocky_definitions(shop.root)


def test_a_file_name_that_is_no_asset_key_still_works(tmp_path, instance):
    project = Sandbox(tmp_path / "p", database="my shop-2.duckdb")
    project.model("one", "SELECT 1 AS n", '[tags]\n"not a tag" = "x"')
    materialize(rocky_definitions(project.root), instance)
    assert project.rows("one") == [(1,)]


def test_selections_and_a_translator_shape_the_assets(shop, instance):
    class ShortKeys(RockyTranslator):
        def get_asset_spec(self, node):
            return super().get_asset_spec(node).replace_attributes(key=f"{node.schema}_{node.name}")

    project = RockyProject(shop.root)

    @rocky_assets(project=project, select="tag:core", translator=ShortKeys())
    def core(context: dg.AssetExecutionContext, rocky: RockyResource):
        yield from rocky.run(context)

    @rocky_assets(project=project, exclude="tag:core", translator=ShortKeys())
    def rest(context: dg.AssetExecutionContext, rocky: RockyResource):
        yield from rocky.run(context)

    defs = dg.Definitions(assets=[core, rest], resources={"rocky": RockyResource(project=project)})
    assert core.asset_deps == {dg.AssetKey("main_orders"): {dg.AssetKey("raw_orders")}}
    assert rest.asset_deps == {dg.AssetKey("main_report"): {dg.AssetKey("main_orders")}}
    assert decisions(materialize(defs, instance)) == {
        "main_orders": "build",
        "main_report": "build",
    }
    assert shop.rows("report") == [(30,)]


def test_development_assets_refuse_a_production_resource(shop, instance):
    production = RockyResource(project=RockyProject(shop.root))
    defs = rocky_definitions(RockyProject(shop.root, target="dev"), resources={"rocky": production})
    with pytest.raises(dg.Failure, match="give both the same RockyProject"):
        materialize(defs, instance)
    assert shop.tables() == {"raw.orders"}


def test_where_assets_write_is_not_an_option(shop, instance):
    with pytest.raises(dg.DagsterInvalidDefinitionError, match="belong to RockyProject"):
        RockyResource(project=RockyProject(shop.root), target="dev")
    with pytest.raises(dg.DagsterInvalidConfigError):
        materialize(definitions(shop), instance, config={"target": "dev"})
