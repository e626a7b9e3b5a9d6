"""A dbt project's assets are those of dagster-dbt 0.29, from which the expected values come."""

from textwrap import dedent

import dagster as dg
import pytest

from rocky_dagster import RockyProject, RockyTranslator, rocky_assets, rocky_definitions
from rocky_engine.loaders.dbt import process
from tests.dbt.harness import DbtSandbox, call_here

FILES = {
    "models/sources.yml": """
        sources:
          - name: raw
            tables:
              - name: orders
                description: As *they* came.
                columns: [{name: id, data_tests: [unique]}]
              - name: people
                identifier: people_v9
                config: {meta: {dagster: {asset_key: [crm, people]}}}
    """,
    "models/staging/staged.sql": "select * from {{ source('raw', 'orders') }}",
    "models/staging/inner.sql": """
        {{ config(materialized='ephemeral') }}
        select * from {{ ref('staged') }}, {{ source('raw', 'people') }}
    """,
    "models/totals.sql": "{{ config(schema='marts', alias='t') }} from {{ ref('inner') }}",
    "models/renamed.sql": "from {{ ref('rates') }}",
    "models/dim_v1.sql": "select 1 as id",
    "models/dim_v2.sql": "select 2 as id",
    "seeds/rates.csv": "id,rate\n1,2\n",
    "snapshots/history.yml": """
        snapshots:
          - name: history
            relation: ref('staged')
            config: {schema: snaps, unique_key: id, strategy: check, check_cols: all}
    """,
    "tests/of_one.sql": "from {{ ref('staged') }} where id < 0",
    "tests/of_two.sql": "from {{ ref('staged') }}, {{ ref('rates') }} where false",
    "tests/assigned.sql": """
        {{ config(meta={'dagster': {'ref': {'name': 'rates'}}}) }}
        from {{ ref('staged') }}, {{ ref('rates') }} where false
    """,
    "models/schema.yml": """
        groups:
          - name: finance
            owner: {name: Fay, email: fay@example.com}
        models:
          - name: totals
            description: Sums, in **bold**.
            config: {group: finance, tags: [daily, not valid]}
            columns:
              - name: id
                description: The `id`.
                data_tests:
                  - not_null: {config: {severity: warn}}
                  - relationships: {arguments: {to: "ref('staged')", field: id}}
          - name: inner
            columns: [{name: id, data_tests: [unique]}]
          - name: renamed
            config:
              group: finance
              meta:
                dagster:
                  asset_key: [my, key]
                  group: chosen
                  owners: ["team:data"]
                  auto_materialize_policy: {type: eager}
          - name: dim
            latest_version: 2
            config: {schema: marts}
            columns: [{name: id, data_tests: [unique]}]
            versions: [{v: 1}, {v: 2}]
        unit_tests:
          - name: passes_on
            model: renamed
            given: [{input: "ref('rates')", rows: [{id: 1}]}]
            expect: {rows: [{id: 1}]}
    """,
}


def write_project(root):
    project = DbtSandbox(root)
    for name, text in FILES.items():
        project.write(name, dedent(text))
    return project


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Parsed once. It has no warehouse, and loading must not make one."""
    project = write_project(tmp_path_factory.mktemp("shop"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(process, "call", call_here)
        patch.setattr("rocky_engine.loaders.dbt.cache._TICK_NS", 0)
        RockyProject(project.root)
    yield project
    assert not project.database.exists()


@pytest.fixture
def dbt_starts(monkeypatch):
    """Has an item for each time that dbt has started."""
    started = []
    monkeypatch.setattr(process, "call", lambda *a: started.append(a) or call_here(*a))
    return started


def names(keys):
    return sorted(key.to_user_string() for key in keys)


def test_assets_load_from_the_cached_parse_with_dagster_dbts_keys(project, dbt_starts):
    defs = rocky_definitions(project.root)
    dg.Definitions.validate_loadable(defs)
    specs = {spec.key.to_user_string(): spec for spec in defs.resolve_all_asset_specs()}
    assert not dbt_starts
    assert {key: names(dep.asset_key for dep in spec.deps) for key, spec in specs.items()} == {
        "raw/orders": [],
        "crm/people": [],
        "staged": ["raw/orders"],
        "marts/totals": ["crm/people", "staged"],
        "rates": [],
        "my/key": ["rates"],
        "dim_v1": [],
        "dim_v2": [],
        "snaps/history": ["staged"],
        "rocky_default_runs": [],
    }
    totals, renamed = specs["marts/totals"], specs["my/key"]
    assert (totals.group_name, totals.owners) == ("finance", ["fay@example.com"])
    assert (renamed.group_name, renamed.owners) == ("chosen", ["team:data"])
    assert specs["staged"].group_name == "default"
    assert totals.tags == {"daily": "", "dagster/kind/dbt": "", "dagster/kind/duckdb": ""}
    assert totals.description == (
        f"Sums, in **bold**.\n\n#### Raw SQL:\n```sql\n    {FILES['models/totals.sql']}\n```"
    )
    assert specs["rates"].description.startswith("dbt seed rates\n")
    assert totals.metadata["dagster/column_schema"].columns[0].description == "The `id`."
    assert renamed.automation_condition and not totals.automation_condition


def test_tests_of_models_are_checks_and_other_tests_are_not(project):
    graph = rocky_definitions(project.root).resolve_asset_graph()
    checks = map(graph.get_check_spec, graph.asset_check_keys)
    assert {
        check.key.to_user_string(): (
            check.blocking,
            names(d.asset_key for d in check.additional_deps),
        )
        for check in checks
    } == {
        "staged:of_one": (True, []),
        "rates:assigned": (True, ["staged"]),
        "marts/totals:not_null_totals_id": (False, []),
        "marts/totals:relationships_totals_id__id__ref_staged_": (True, ["staged"]),
        "dim_v1:unique_dim_v1_id": (True, []),
        "dim_v2:unique_dim_v2_id": (True, []),
    }


def test_selectors_are_dbts_and_their_answer_is_cached(project, dbt_starts):
    for _ in range(2):
        selectors = {"select": "staging resource_type:seed", "exclude": "of_one"}

        @rocky_assets(project=RockyProject(project.root), **selectors)
        def chosen(): ...

        assert names(chosen.keys) == ["rates", "staged"]
        assert names(chosen.check_keys) == ["rates:assigned"]
    assert len(dbt_starts) == 1


def test_a_translator_is_given_what_dbt_says(project):
    class ByType(RockyTranslator):
        def get_asset_spec(self, node):
            return (
                super().get_asset_spec(node).replace_attributes(group_name=node.dbt.resource_type)
            )

    specs = rocky_definitions(project.root, translator=ByType()).resolve_all_asset_specs()
    groups = {spec.group_name for spec in specs}
    assert groups == {"model", "seed", "snapshot", "source", "rocky_reports"}


def test_meta_that_dagster_cannot_take_names_its_model(shop):
    shop.model("a", "select 1", meta={"dagster": {"asset_key": {"not": "a key"}}})
    with pytest.raises(
        dg.DagsterInvalidDefinitionError, match=r"model a: meta\.dagster\.asset_key"
    ):
        rocky_definitions(shop.root)
