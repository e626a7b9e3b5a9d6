"""A dbt pipeline with Rocky models: one graph, one selection and one run."""

from textwrap import dedent

import pytest

from tests.harness import INCREMENTAL, THIRD_ORDER, VIEW

MIXED = 'models = "rocky_models/**"\n'
TWO_TARGETS = """
shop:
  target: prod
  outputs:
    prod: {type: duckdb, path: shop.duckdb, threads: 2}
    dev: {type: duckdb, path: shop.duckdb, schema: dev, threads: 2}
"""
ORDERS = "select id, customer, amount, updated_at from {{ source('raw', 'orders') }}"
TOTALS = "select customer, sum(amount) as total from staged group by 1"
NO_LARGE_TOTAL = '[[tests]]\ntype = "expression"\nexpression = "total < 35"\n'


def ours(shop, name, sql, sidecar=""):
    shop.configure(MIXED)
    shop.write(f"rocky_models/{name}.sql", sql)
    shop.write(f"rocky_models/{name}.toml", dedent(sidecar))


def remove(shop, pattern):
    for path in shop.root.glob(pattern):
        path.unlink()


def chain(shop, sidecar=""):
    """staged (dbt), totals (Rocky), report (dbt), best (Rocky)."""
    shop.model("staged", ORDERS, materialized="view")
    ours(shop, "totals", TOTALS, sidecar)
    shop.model("report", "select customer, total * 2 as twice from {{ ref('totals') }}")
    ours(shop, "best", "select max(twice) as most from report")


def test_both_kinds_alternate_in_one_run_and_skip(shop):
    chain(shop)
    hook = "create table if not exists starts (n int); insert into starts values (1)"
    assert set(shop.run("--dry-run").decisions.values()) == {"build"}
    first = shop.gated()
    assert first.built == {"staged", "totals", "report", "best"}
    assert shop.rows("best") == [(40,)]
    assert shop.gated().built == set()

    shop.sql("UPDATE raw.orders SET id = 7 WHERE id = 1")
    assert shop.gated().built == {"staged"}
    shop.sql(THIRD_ORDER)
    assert shop.gated("--dry-run").decisions == {
        "staged": "build",
        "totals": "build",
        "report": "depends",
        "best": "depends",
    }
    shop.write("dbt_project.yml", f'name: shop\nprofile: shop\non-run-start: "{hook}"\n')
    shop.gated()
    assert shop.rows("best") == [(80,)]
    assert shop.rows("starts") == [(1,)]
    assert len(shop.command("history").json["runs"]) == 4
    path = shop.command("trace", "latest").json["critical_path"]["models"]
    assert path == ["staged", "totals", "report", "best"]
    trace = shop.command("lineage", "best", "--column", "most").json["trace"]
    assert [edge["source"]["model"] for edge in trace] == [
        "report",
        "totals",
        "staged",
        "raw.orders",
    ]


def test_skip_settings_and_opted_in_code_see_across_both_kinds(shop):
    shop.model("staged", ORDERS, materialized="view", meta={"rocky": {"skip": {"eligible": False}}})
    ours(shop, "totals", TOTALS)
    shop.write(
        "models/counted.py",
        "def model(dbt, session):\n"
        "    dbt.config(materialized='table', meta={'rocky': {'skip': {'eligible': True}}})\n"
        "    return dbt.ref('totals').sum('total')\n",
    )
    shop.gated()
    assert shop.gated().built == {"staged", "totals"}
    shop.sql(THIRD_ORDER)
    shop.gated()
    assert shop.rows("counted") == [(60,)]


def test_selectors_cross_both_kinds(shop):
    chain(shop, '[tags]\ntier = "heavy"\n')
    assert shop.run("-s", "+report").built == {"staged", "totals", "report"}
    assert shop.run("-s", "tag:heavy+", "--exclude", "report").built == {"totals", "best"}
    assert shop.run("-s", "path:rocky_models,source:raw+2").built == {"totals"}
    assert shop.run("--model", "best").built == {"best"}
    assert shop.rows("best") == [(40,)]


def test_a_rocky_model_is_selected_by_its_project_and_its_folder(shop):
    chain(shop)
    ours(shop, "marts/fewest", "select min(twice) as least from report")
    shop.model("marts/last", "select * from {{ ref('shop', 'fewest') }}")
    assert shop.run("--select", "package:shop").built >= {"totals", "best", "fewest"}
    assert shop.rows("last") == [(20,)]
    assert shop.run("--select", "shop.marts").built == {"fewest", "last"}


def test_a_failed_check_publishes_nothing_and_holds_back_both_kinds_until_resumed(shop):
    chain(shop, NO_LARGE_TOTAL)
    shop.model("apart", "select count(*) as n from {{ ref('staged') }}")
    shop.run()
    shop.sql(THIRD_ORDER)
    failed = shop.command("run")
    assert (failed.code, failed.built) == (2, {"staged", "apart"})
    held = {entry["model"]: entry["blocked_by"] for entry in failed.json["contained"]}
    assert held == {"report": ["totals"], "best": ["totals"]}
    assert "--show-offending-rows" in failed.stderr
    assert shop.rows("totals") == [("a", 10), ("b", 20)]

    shop.sql("UPDATE raw.orders SET amount = 15 WHERE id = 3")
    assert shop.run("--resume-latest").built == {"totals", "report", "best"}
    assert shop.rows("best") == [(50,)]


def test_dbts_tests_hold_back_rockys_models_and_go_on_testing_a_moved_one(shop):
    chain(shop)
    tests = "models:\n  - name: %s\n    columns:\n      - name: %s\n        data_tests: [unique]\n"
    shop.write("models/tests.yml", tests % ("staged", "customer"))
    shop.sql("INSERT INTO raw.orders VALUES (3, 'a', 10, '2026-01-03')")
    assert shop.command("run").built == {"staged"}

    shop.write("models/tests.yml", tests % ("totals", "total"))
    shop.model("report", "select 1 as twice")
    assert shop.dbt("parse")  # which disables the test, as it lacks the model
    chain(shop)
    failed = shop.command("run")
    assert failed.built == {"staged", "totals"}
    assert "model totals: check unique_totals_total failed" in failed.stderr


def test_a_moved_model_keeps_its_yaml_entry_and_refs_that_name_its_package(shop):
    chain(shop)
    shop.model("report", "select customer, total * 2 as twice from {{ ref('shop', 'totals') }}")
    shop.write(
        "models/totals.yml",
        dedent("""
        groups: [{name: finance, owner: {name: Fin}}]
        models:
          - name: totals
            config: {tags: "{{ var('when', 'nightly') }}", group: finance, meta: {tier: gold}}
        """),
    )
    shop.run("--", "--warn-error")
    assert shop.rows("best") == [(40,)]
    # dbt does not parse the entry again for this run.
    all_three = "tag:nightly,group:finance,config.meta.tier:gold"
    assert shop.run("--select", all_three).built == {"totals"}

    shop.write("models/totals.yml", "models: [{name: totals, config: {alias: sums}}]")
    refusal = shop.refused("run", "--", "--warn-error", "--no-partial-parse")
    assert "Did not find matching node" in refusal


def test_a_refused_model_holds_back_only_its_readers(shop):
    chain(shop)
    ours(shop, "totals", "select * from raw.absent")
    ours(shop, "counted", "select count(*) as n from staged")
    failed = shop.command("run")
    assert (failed.code, failed.built) == (2, {"staged", "counted"})
    assert "raw.absent does not exist" in failed.stderr
    assert shop.rows("counted") == [(2,)]


def test_a_source_with_a_rocky_models_table_is_an_edge_and_dbts_macros_see_the_table(shop):
    shop.model("staged", ORDERS)
    ours(shop, "totals", TOTALS, VIEW)
    source = "sources:\n  - name: moved\n    schema: main\n    tables:\n      - name: totals\n"
    shop.write("models/moved.yml", source)
    shop.model(
        "report",
        "select count(*) as n, {{ load_relation(source('moved', 'totals')) is not none }} as seen "
        "from {{ source('moved', 'totals') }}",
    )
    assert shop.run("-s", "+report").built == {"staged", "totals", "report"}
    assert shop.rows("report") == [(2, True)]
    assert shop.dbt("build")


def test_a_target_has_its_own_schemas_and_defers_across_both_kinds(shop):
    shop.write("profiles.yml", TWO_TARGETS)
    chain(shop, '[target]\nschema = "marts"\n')
    shop.run()
    shop.sql(THIRD_ORDER)
    deferred = shop.run("--defer", "-s", "report+")
    assert (deferred.json["target"], deferred.built) == ("dev", {"report", "best"})
    assert shop.rows("dev.best") == [(40,)]
    shop.run("--defer", "-s", "totals")
    assert shop.rows("dev_marts.totals") == [("a", 40), ("b", 20)]
    assert shop.rows("main_marts.totals") == [("a", 10), ("b", 20)]
    assert "dev.staged" not in shop.tables()


def test_a_target_has_its_own_masked_views_and_delta_tables(shop):
    shop.write("profiles.yml", TWO_TARGETS)
    shop.model("staged", ORDERS)
    ours(shop, "totals", TOTALS, '[classification]\ncustomer = "pii"\n')
    lake = '[strategy]\ntype = "content_addressed"\nstorage_prefix = "lake"\n'
    ours(shop, "kept", "select id from staged", lake)
    masks = '[mask]\npii = "redact"\n[classifications]\nmasked_schema = "safe"\n'
    shop.configure(MIXED + masks)
    assert shop.gated().json["governance"]["views_published"]
    shop.sql(THIRD_ORDER)
    shop.gated("--target", "dev")
    assert shop.rows("safe.totals", "total") == [(10,), (20,)]
    assert shop.rows("dev.safe__totals") == [("***", 20), ("***", 40)]
    assert (shop.rows("kept"), shop.rows("dev.kept")) == ([(1,), (2,)], [(1,), (2,), (3,)])
    assert shop.gated("--exclude", "staged").built == set()


def test_the_projects_own_macro_names_a_rocky_models_schema(shop):
    macro = "{% macro generate_schema_name(custom, node) %}{{ custom or 'usual' }}{% endmacro %}"
    shop.write("macros/names.sql", macro)
    chain(shop, '[target]\nschema = "marts"\n')
    shop.run()
    assert (shop.rows("marts.totals", "total"), shop.rows("usual.best")) == (
        [(10,), (20,)],
        [(40,)],
    )


def test_partitions_of_a_rocky_model(shop):
    shop.model("staged", ORDERS)
    daily = '[strategy]\ntype = "time_interval"\ntime_column = "updated_at"\ngranularity = "day"\n'
    sql = "select * from staged where updated_at >= @start_date and updated_at < @end_date"
    ours(shop, "daily", sql, daily)
    built = shop.run("--partition", "2026-01-02").json
    assert built["partition_summaries"][0]["partitions_succeeded"] == 1
    assert shop.rows("daily", "id") == [(2,)]


@pytest.mark.parametrize("is_stamped", [True, False], ids=["built here", "built by plain dbt"])
def test_an_incremental_model_moves_over_and_back_with_its_rows(shop, is_stamped):
    shop.model("log", ORDERS, materialized="incremental", unique_key="id")
    assert shop.gated() if is_stamped else shop.dbt("build")
    shop.sql(f"DELETE FROM raw.orders WHERE id = 1; {THIRD_ORDER}")
    remove(shop, "models/log.sql")

    ours(shop, "log", "select * from raw.orders")
    assert "--adopt" in shop.command("run").stderr
    assert "would lose 1 of the 2 rows" in shop.command("run", "--adopt").stderr
    if is_stamped:
        ours(shop, "log", "select * from raw.orders", INCREMENTAL + '[target]\nschema = "x"\n')
        assert "dbt has kept its rows in main.log" in shop.command("run", "--adopt").stderr
    ours(shop, "log", "select * from raw.orders where @incremental_filter", INCREMENTAL)
    shop.gated("--adopt")
    shop.gated()
    assert shop.rows("log", "id") == [(1,), (2,), (3,)]

    remove(shop, "rocky_models/*")
    shop.sql("INSERT INTO raw.orders VALUES (4, 'c', 5, '2026-01-04')")
    shop.model("log", ORDERS)
    assert "which dbt's table build would erase" in shop.command("run").stderr
    shop.model("log", ORDERS, materialized="incremental", unique_key="id")
    shop.gated()
    assert shop.rows("log", "id") == [(1,), (2,), (3,), (4,)]


def test_a_snapshot_moves_over_and_back_with_its_history(shop):
    snapshot = (
        "{% snapshot history %}{{ config(unique_key='id', strategy='timestamp', "
        "updated_at='updated_at') }}" + ORDERS + "{% endsnapshot %}"
    )
    strategy = """
        [strategy]
        type = "snapshot"
        unique_key = ["id"]
        updated_at = "updated_at"
        [strategy.snapshot_meta_column_names]
        dbt_valid_from = "dbt_valid_from"
        dbt_valid_to = "dbt_valid_to"
        dbt_scd_id = "dbt_scd_id"
    """
    dated = "select *, updated_at as dbt_updated_at from raw.orders"
    days = iter(range(1, 9))

    def change_and_run(*flags):
        day = next(days)
        shop.sql(
            f"UPDATE raw.orders SET amount = {day}, updated_at = '2026-02-0{day}' WHERE id = 1"
        )
        shop.gated(*flags)
        versions = shop.rows("history WHERE id = 1", "amount, dbt_valid_to IS NULL")
        assert versions == [(earlier, earlier == day) for earlier in range(1, day + 1)]

    shop.write("snapshots/history.sql", snapshot)
    change_and_run()
    change_and_run()
    remove(shop, "snapshots/*")
    ours(shop, "history", "select * from raw.orders")
    assert "snapshot's history" in shop.command("run", "--adopt", "--full-refresh").stderr
    ours(shop, "history", dated, strategy)
    change_and_run("--adopt")
    remove(shop, "rocky_models/*")
    shop.write("snapshots/history.sql", snapshot)
    change_and_run()
    remove(shop, "snapshots/*")
    ours(shop, "history", dated, strategy)
    change_and_run("--adopt")


def test_a_table_that_plain_dbt_built_in_a_target_can_be_adopted(shop):
    shop.write("profiles.yml", TWO_TARGETS)
    shop.model("totals", "select 1 as total")
    assert shop.dbt("build", "--target", "dev")
    remove(shop, "models/totals.sql")
    ours(shop, "totals", "select 1 as total union all select 2")
    shop.run("--target", "dev", "--adopt")
    assert shop.rows("dev.totals") == [(1,), (2,)]


def test_a_target_that_shares_productions_schema_does_not_write_its_rocky_models(shop):
    shop.write("profiles.yml", TWO_TARGETS.replace("schema: dev, ", ""))
    ours(shop, "totals", "select 1 as total")
    shop.run()
    ours(shop, "totals", "select 2 as total")
    assert "is production's table" in shop.command("run", "--target", "dev", "--adopt").stderr
    assert shop.rows("totals") == [(1,)]


def test_mistakes_are_refused_before_any_table_is_built(shop):
    chain(shop)
    shop.configure('models = "models/ours/**"\n')
    assert "overlaps models, where dbt's models are" in shop.refused("run")
    ours(shop, "staged", "select 1 as id")
    assert "to move that model over, delete its file" in shop.refused("run")
    remove(shop, "rocky_models/staged.*")
    ours(shop, "totals", "select * from report")
    assert "dependency cycle" in shop.refused("run")
    ours(shop, "totals", TOTALS, "strategy = 1")
    assert "rocky_models/totals.toml" in shop.refused("run")
    later = '[[tests]]\ntype = "relationships"\ncolumn = "customer"\nto_table = "report"\n'
    ours(shop, "totals", TOTALS, later + 'to_column = "customer"\n')
    assert "make that check a dbt test" in shop.command("run").stderr
    ours(shop, "totals", TOTALS)
    batches = {"event_time": "at", "begin": "2026-01-01", "batch_size": "year"}
    shop.model(
        "report",
        "select * from {{ ref('totals') }}",
        materialized="incremental",
        incremental_strategy="microbatch",
        **batches,
    )
    assert "each would read all rows" in shop.command("run").stderr
    assert shop.tables() == {"raw.orders"}


def test_dag_runs_dbt_in_production_between_other_pipelines(shop):
    shop.write("profiles.yml", TWO_TARGETS.replace("target: prod", "target: dev"))
    others = """
        [adapter]
        type = "duckdb"
        path = "shop.duckdb"
        [pipeline.after]
        type = "transformation"
        models = "after/**"
        [pipeline.before]
        type = "transformation"
        models = "before/**"
    """
    shop.configure(others)
    shop.write("before/cleaned.sql", "select * from raw.orders where id > @var(least)")
    source = "sources:\n  - name: ours\n    schema: main\n    tables:\n      - name: cleaned\n"
    shop.write("models/ours.yml", source)
    shop.model(
        "totals", "select sum(amount) + {{ var('more') }} as n from {{ source('ours', 'cleaned') }}"
    )
    shop.write("after/doubled.sql", "select n * 2 as n from main.totals")
    answer = shop.run("--dag", "--var", "least=1", "--var", "more=1")
    assert answer.built == {"cleaned", "totals", "doubled"}
    assert shop.rows("doubled") == [(42,)]


@pytest.mark.parametrize("tags", ["", '[classification]\nn = "pii"'])
def test_an_error_in_a_row_asks_what_is_classified_without_disturbing_dbt(shop, tags):
    shop.model("staged", ORDERS)
    ours(shop, "numbers", "select ('zelda' || customer)::int as n from staged", tags)
    ours(shop, "totals", TOTALS)
    shop.model("report", "select * from {{ ref('totals') }}")
    answer = shop.command("run")
    assert answer.built == {"staged", "totals", "report"}
    assert "rocky_models/numbers.sql:1: model numbers: Conversion Error" in answer.stderr
    assert ("zelda" in answer.stderr) == (not tags)
