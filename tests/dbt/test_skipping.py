"""Each way in which a skip could differ from `dbt build`. Every run is compared with one of that.

A project holds many unrelated cases, because each run costs a second or two.
"""

from threading import Event

import pytest

from rocky_engine.features.dbt.supervising import RunSupervisor
from tests.dbt.harness import PROFILE
from tests.dbt.twins import reused

ORDERS = "{{ source('raw', 'orders') }}"
OPTED_IN = {"rocky": {"skip": {"eligible": True}}}
WINDOW = ("--event-time-start", "2026-01-01", "--event-time-end", "2026-01-03")


def with_profile(twins, settings):
    twins.write("profiles.yml", PROFILE.replace("threads: 2", settings))


def test_every_kind_of_input_is_followed(twins):
    attach = "threads: 4, attach: [{path: other.duckdb}]"
    with_profile(twins, attach)
    twins.sql("CREATE TABLE rates AS SELECT 2 AS rate", "other.duckdb")
    twins.sql("""
        CREATE TABLE raw.people AS SELECT 'a' AS name, 30 AS age, 'no' AS country;
        CREATE VIEW raw.adults AS SELECT * FROM raw.people WHERE age > 17;
        CREATE VIEW raw.minors AS SELECT * FROM raw.people WHERE age < 18;
        CREATE MACRO taxed(x) AS x * 2;
    """)
    twins.write("visits.csv", "page\nhome\n")
    twins.append(
        "models/sources.yml",
        "      - {name: visits, config: {meta: {external_location: visits.csv}}}\n"
        "  - {name: other, database: other, schema: main, tables: [{name: rates}]}\n",
    )
    twins.model("inlined", f"select customer, amount from {ORDERS}", materialized="ephemeral")
    twins.model("shown", "select * from {{ ref('inlined') }}", materialized="view")
    twins.model("totals", "select customer, sum(amount) as n from {{ ref('shown') }} group by 1")
    twins.model("cut_off", "select customer from {{ ref('totals') }}")
    twins.model("exported", "select n from {{ ref('totals') }}", materialized="external")
    twins.model("imported", "select * from {{ ref('exported') }}")
    twins.model("countries", "select country from raw.adults")
    twins.model("names", "select name from raw.adults")
    twins.model("young", "select name from raw.minors")
    twins.model("tax", "select taxed(1) as tax")
    twins.model("pages", "select * from {{ source('raw', 'visits') }}")
    twins.model("rated", "select * from {{ source('other', 'rates') }}")
    twins.model("edited", "select 1 as one")
    twins.model("replaced", "select 1 as one", materialized="view")
    twins.model("redone", "select {{ var('n', 1) }} as n")
    twins.model("reworded", "select 1 as one")
    twins.model("ended", "select 1 as one")
    twins.model("local", "select timestamptz '2026-01-01 00:00:00+00'::timestamp as local")
    twins.run()
    assert twins.run().built == {"exported"}

    twins.sql("""
        UPDATE raw.orders SET amount = 11 WHERE id = 1;
        UPDATE raw.people SET country = 'se';
        CREATE OR REPLACE VIEW raw.minors AS SELECT * FROM raw.people WHERE name = 'a';
        CREATE OR REPLACE MACRO taxed(x) AS x * 3;
        UPDATE edited SET one = 2;
        CREATE OR REPLACE VIEW replaced AS SELECT 2 AS one;
    """)
    twins.sql("UPDATE rates SET rate = 3", "other.duckdb")
    twins.write("visits.csv", "page\nshop\n")
    twins.model("reworded", "SELECT 1 AS one -- {{ invocation_id }}")
    twins.model("ended", "select 1 as one;")  # which dbt cannot run
    assert twins.ours.dbt("run", "--select", "redone", "--vars", "n: 2")
    answer = twins.run(fails=True)
    assert answer.skipped == {"cut_off", "names", "reworded", "local"}

    with_profile(twins, attach + ", settings: {TimeZone: Asia/Tokyo}")
    assert "time zone" in twins.run("--select", "local").reason("local")


def test_a_table_that_keeps_rows_skips_only_once_a_build_has_left_it_as_it_was(twins):
    twins.sql("""
        CREATE TABLE raw.odd AS FROM (VALUES (NULL, 'x'), (1, 'y')) AS odd(id, name);
        CREATE TABLE raw.twice AS FROM (VALUES (1, 'y'), (1, 'y')) AS twice(id, name);
        CREATE TABLE raw.wide AS SELECT 1 AS id;
    """)
    twins.append("models/sources.yml", "        config: {event_time: updated_at}\n")
    twins.write("macros/cents.sql", "{% macro cents(x) %} {{ x }} * 100 {% endmacro %}")

    def incremental(name, sql, strategy, **config):
        twins.model(name, sql, materialized="incremental", incremental_strategy=strategy, **config)

    incremental("appended", "select * from raw.twice", "append")
    incremental("null_key", "select * from raw.odd", "delete+insert", unique_key="id")
    incremental("same_key", "select * from raw.twice", "delete+insert", unique_key="id")
    incremental(
        "widened", "from raw.wide", "merge", unique_key="id", on_schema_change="append_new_columns"
    )
    incremental(
        "counted",
        "select 1 as id, 0 as n",
        "merge",
        unique_key="id",
        merge_update_set_expressions={"n": "DBT_INTERNAL_DEST.n + 1"},
        merge_update_columns=["n"],
    )
    incremental(
        "timed",
        "select 1 as id",
        "delete+insert",
        unique_key="id",
        incremental_predicates=["now() > date '2020-01-01'"],
    )
    incremental(
        "batched",
        f"select updated_at, {{{{ cents('amount') }}}}::integer as cents from {ORDERS}",
        "microbatch",
        event_time="updated_at",
        batch_size="day",
        begin="2026-01-01",
    )
    for name, table in {"history": "orders", "null_history": "odd"}.items():
        twins.write(
            f"snapshots/{name}.sql",
            f"""{{% snapshot {name} %}}
            {{{{ config(unique_key='id', strategy='check', check_cols='all') }}}}
            select * from raw.{table} {{% endsnapshot %}}""",
        )
    twins.run(*WINDOW)
    assert not twins.run(*WINDOW).skipped
    assert twins.run(*WINDOW).skipped == {"same_key", "widened", "batched", "history"}

    twins.sql("""
        ALTER TABLE raw.wide ADD COLUMN name VARCHAR DEFAULT 'new';
        DELETE FROM same_key;
        ALTER TABLE raw.orders ALTER amount TYPE BIGINT;
        UPDATE raw.orders SET amount = 1e12 WHERE id = 2;
    """)
    answer = twins.run(*WINDOW, "--select", "widened same_key batched history", fails=True)
    assert not answer.skipped
    assert "PARTIAL SUCCESS (1/2): " in answer.stderr
    assert answer.stderr.count("out of range for the destination type") == len(
        answer.json["errors"]
    )


def test_what_hooks_and_jinja_write_is_seen_in_the_same_run_and_the_next(twins):
    tables = ("start", "end", "hook", "jinja", "batch", "cte")
    twins.sql("; ".join(f"CREATE TABLE raw.by_{name} AS SELECT 0 AS n" for name in tables))
    twins.append(
        "dbt_project.yml",
        "on-run-start: \"{{ 'update raw.by_start set n = n + 1' if var('start', 0) }}\"\n"
        "on-run-end: \"{{ 'update raw.by_end set n = n + 1' if var('end', 0) }}\"\n",
    )
    twins.model("hook", "select 1 as one", post_hook="update raw.by_hook set n = n + 1")
    twins.model("jinja", "{% do run_query('update raw.by_jinja set n = n + 1') %} select 1 as one")
    twins.model("cte", "with x as (update raw.by_cte set n = n + 1 returning 1 as one) from x")
    twins.model(
        "batch",
        "{% do run_query('update raw.by_batch set n = n + 1') %} select date '2026-01-01' as day",
        materialized="incremental",
        incremental_strategy="microbatch",
        event_time="day",
        batch_size="month",
        begin="2026-01-01",
    )
    twins.model(
        "zone", "select 1 as one", pre_hook="set global TimeZone = '{{ var('zone', 'UTC') }}'"
    )
    for name in tables:
        after = "" if name in ("start", "end") else f"-- {{{{ ref('{name}') }}}}"
        twins.model(f"after_{name}", f"select * from raw.by_{name} {after}")
    twins.model(
        "after_zone",
        "select timestamptz '2026-01-01 00:00:00+00'::timestamp as local -- {{ ref('zone') }}",
    )
    twins.run(*WINDOW)
    answer = twins.run(*WINDOW, "--select", "+after_zone after_end", "--vars", "zone: Asia/Tokyo")
    assert "after_zone" in answer.built

    # In each of these runs only one thing writes, so that nothing else can hide it.
    twins.run("--select", "after_start after_end after_batch after_cte")
    assert twins.run("--select", "after_start after_end", "--vars", "start: 1").built == {
        "after_start"
    }
    assert not twins.run("--select", "after_end after_cte", "--vars", "end: 1").built
    assert twins.run("--select", "after_end after_cte after_batch").built == {"after_end"}
    twins.run(*WINDOW, "--select", "batch", ours=())
    assert twins.run("--select", "after_batch after_cte").built == {"after_batch"}
    assert twins.run("--select", "+after_cte").built == {"cte", "after_cte"}


@pytest.mark.parametrize("writer", ["hook", "seed"])
def test_a_write_between_rendering_and_building_leaves_no_baseline(shop, monkeypatch, writer):
    """The reader's transaction has begun, so it builds from rows that its probe no longer sees."""
    shop.sql("CREATE TABLE codes AS SELECT 1 AS code")
    if writer == "seed":
        shop.write("seeds/codes.csv", "code\n2\n")
    else:
        shop.model("hook", "select 1 as one", post_hook="update codes set code = 2")
    query = "{% call statement('x', fetch_result=True) %} from codes {% endcall %}"
    shop.model("reader", query + "select * from codes")
    rendered, written, run = Event(), Event(), RunSupervisor.run

    def in_order(supervisor, step):
        if step.id.endswith("reader"):
            rendered.set()
            assert written.wait(60)
            run(supervisor, step)
        else:
            assert rendered.wait(60)
            run(supervisor, step)
            written.set()

    with monkeypatch.context() as patch:
        patch.setattr(RunSupervisor, "run", in_order)
        shop.gated()
    assert shop.rows("reader") == [(1,)]
    shop.gated("--select", "reader")
    assert shop.rows("reader") == [(2,)]


CUSTOM = """
{% materialization logged, default %}
  {% call statement('main') %}
    create or replace table {{ this }} as select *, {{ config.meta_get('mark', 0) }} as mark
    from ({{ sql }})
  {% endcall %}
  {% do adapter.commit() %}
  {{ return({'relations': [this.incorporate(type='table')]}) }}
{% endmaterialization %}

{% macro get_incremental_counting_sql(arguments) %}
  update raw.tally set n = n + 1
{% endmacro %}

{% macro duckdb__create_view_as(relation, sql) %}
  create view {{ relation }} as select * from ({{ sql }}) cross join raw.extra
{% endmacro %}

{% macro duckdb__reset_csv_table(model, full_refresh, old_relation, agate_table) %}
{% endmacro %}
"""
PYTHON = """
def model(dbt, session):
    dbt.config(materialized="table")
    return dbt.ref("plain").select("customer")
"""


def test_the_projects_own_code_runs_unless_its_model_opts_in(twins):
    twins.sql("CREATE TABLE raw.tally AS SELECT 0 AS n; CREATE TABLE raw.extra AS SELECT 0 AS x")
    twins.write("macros/custom.sql", CUSTOM)
    twins.write("seeds/growing.csv", "n\n1\n")
    twins.model("plain", f"select customer, amount from {ORDERS}")
    twins.write("models/python.py", PYTHON)
    twins.write("models/python_in.py", PYTHON.replace('"table"', f'"table", meta={OPTED_IN}'))
    twins.model("after_python", "select * from {{ ref('python') }}")
    twins.model("custom", "select 1 as one", materialized="logged")
    twins.model("custom_in", "select 1 as one", materialized="logged", meta=OPTED_IN)
    counting = {"materialized": "incremental", "incremental_strategy": "counting"}
    twins.model("strategy", "select 1 as one", **counting)
    twins.model("view_in", "select 1 as one", materialized="view", meta=OPTED_IN)
    twins.model("view_out", "select 1 as one", materialized="view", meta=OPTED_IN)
    twins.model("after_view", "select * from {{ ref('view_in') }}")
    hook = "update {{ this }} set one = {{ var('one', 1) }}"
    twins.model("hook_in", "select 1 as one", post_hook=hook, meta=OPTED_IN)
    twins.model("never", "select 1 as one", meta={"rocky": {"skip": {"eligible": False}}})
    vouched = {"rocky": {"skip": {"deterministic": True}}}
    twins.model("vouched", "select random() < 2 as sure", meta=vouched)
    twins.run()
    answer = twins.run()
    assert answer.built == {"growing", "python", "custom", "strategy", "never"}
    assert "macro duckdb__reset_csv_table" in answer.reason("growing")

    twins.sql("UPDATE raw.extra SET x = 1; UPDATE raw.orders SET customer = 'c'")
    twins.model("custom_in", "select 1 as one", materialized="logged", meta=OPTED_IN | {"mark": 1})
    twins.model("view_out", "select 1 as one", materialized="view")
    assert twins.run().skipped == {"view_in", "hook_in", "vouched"}
    assert twins.run("--select", "hook_in", "--vars", "one: 2").built == {"hook_in"}


def test_a_packages_override_counts_once_the_project_turns_it_on(twins):
    twins.write("packages.yml", "packages: [{local: extra}]")
    twins.write("dbt_packages/extra/dbt_project.yml", "name: extra\n")
    twins.write(
        "dbt_packages/extra/macros/view.sql",
        """{% macro duckdb__create_view_as(relation, sql) %}
        create view {{ relation }} as select 2 as one {% endmacro %}""",
    )
    twins.model("one", "select 1 as one", materialized="view")
    twins.ours.gated()
    twins.append(
        "dbt_project.yml", "dispatch: [{macro_namespace: dbt, search_order: [extra, dbt]}]"
    )
    twins.run()
    assert twins.ours.rows("one") == [(2,)]


DECLARED = """
models:
  - name: described
    description: "It's {}."
    config: {{persist_docs: {{relation: true, columns: true}}}}
    columns: [{{name: id, description: A key, config: {{meta: {{since: 2026-01-01}}}}}}]
  - name: parent
    config: {{contract: {{enforced: true}}}}
    columns:
      - {{name: id, data_type: integer, constraints: [{{type: primary_key}}]}}
      - {{name: name, data_type: varchar, constraints: [{}]}}
  - name: child
    config: {{contract: {{enforced: true}}}}
    columns:
      - name: id
        data_type: integer
        constraints: [{{type: foreign_key, to: ref('parent'), to_columns: [id]}}]
  - name: versioned
    latest_version: {}
    config: {{latest_version_pointer: {{enabled: true}}}}
    versions: [{{v: 1}}, {{v: 2}}]
"""


def test_comments_constraints_versions_and_empty_runs_are_as_dbt_leaves_them(twins):
    twins.write("models/declared.yml", DECLARED.format("old", "", 1))
    twins.write("seeds/codes.csv", "code\n1\n")
    twins.model("described", f"select id from {ORDERS}")
    twins.model("indexed", "select 1 as id", indexes=[{"columns": ["id"]}])
    twins.model("parent", "select 1 as id, 'a' as name")
    twins.model("child", "select id from {{ ref('parent') }}", meta=OPTED_IN)
    twins.model("versioned_v2", "select 2 as v")
    twins.model("versioned_v1", "select 1 as v")
    twins.run()
    assert twins.run().built == {"child", "versioned_v1"}

    twins.write("models/declared.yml", DECLARED.format("new", "{type: not_null}", 2))
    assert twins.run().skipped == {"codes", "indexed"}

    twins.run("--select", "codes described", "--empty")
    assert twins.ours.rows("codes") == []
    assert twins.run("--select", "codes described").built == {"codes", "described"}


TESTS = """
models:
  - name: kept
    columns:
      - name: id
        data_tests:
          - unique: {name: pure}
          - not_null: {name: stored, config: {store_failures: true}}
          - relationships: {name: two_tables, arguments: {to: "source('raw', 'orders')", field: id}}
          - accepted_values: {name: varying, arguments: {values: [1, "{{ var('n', 2) }}"]}}
  - name: shown
    columns: [{name: id, data_tests: [{unique: {name: of_view}}]}]
  - name: spoiled
    columns: [{name: id, data_tests: [{unique: {name: after_hook}}]}]
"""


def test_a_pass_is_reused_only_for_a_pure_test_of_one_untouched_table(twins):
    twins.write("models/tests.yml", TESTS)
    twins.model("kept", "select unnest([1, 2]) as id")
    twins.model("shown", f"select id from {ORDERS}", materialized="view")
    twins.model("spoiled", "select 1 as id")
    twins.model("below", "select id from {{ ref('kept') }}")
    twins.write("tests/timed.sql", "select * from {{ ref('kept') }} where now() < '2020-01-01'")
    twins.write(
        "tests/hidden.sql", "select * from {{ ref('kept') }} anti join raw.orders using (id)"
    )
    twins.write("tests/warns.sql", "{{ config(severity='warn') }} select * from {{ ref('kept') }}")
    twins.run()
    answer = twins.run()
    assert reused(answer) == {"pure", "varying", "after_hook"}

    twins.sql("UPDATE raw.orders SET id = 1; INSERT INTO spoiled VALUES (1)")
    answer = twins.run("--vars", "n: 3", "--exclude", "spoiled", fails=True)
    assert reused(answer) == {"pure"}
    assert twins.statuses["model.shop.below"][0] == "skipped"
    assert not reused(twins.run("--select", "after_hook", fails=True))


def test_reasons_and_advice_speak_of_dbts_files_and_settings(shop):
    shop.model("edited", "select 1 as n")
    shop.model("varied", "select {{ var('n', 1) }} as n")
    shop.model("barred", "select 1 as n", meta={"rocky": {"skip": {"eligible": False}}})
    shop.model("timed", "select now() as at")
    shop.model("kept", f"from {ORDERS}", materialized="incremental", unique_key="id")
    shop.write("seeds/codes.csv", "code\n1\n")
    shop.gated()
    shop.model("edited", "select 2 as n")
    shop.write("seeds/codes.csv", "code\n2\n")
    answer = shop.gated("--var", "n=2")
    assert answer.reason("edited") == "logic changed: it or a macro was edited"
    assert answer.reason("varied") == "logic changed: dbt renders it otherwise"
    assert answer.reason("codes") == "logic changed: its file or settings were edited"
    assert answer.reason("barred").endswith("sets `meta.rocky.skip.eligible: false`")
    assert answer.reason("kept") == "its last build changed its table, so another might too"
    explained = shop.command("explain", "timed").stdout
    assert "{deterministic: true}" in explained
    assert "[skip]" not in explained
