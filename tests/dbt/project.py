"""A dbt project with one of most things, and the changes that a history can make to it."""

import re
from textwrap import dedent

DATA = """
    CREATE TABLE raw.customers AS
        FROM (VALUES ('a', 'no', 1), ('b', 'se', 1)) t(name, country, rank);
    CREATE TABLE raw.audit (what VARCHAR);
    CREATE VIEW raw.ranked AS SELECT name, rank FROM raw.customers WHERE rank > 0;
    CREATE MACRO doubled(x) AS x * 2;
"""

# A file's first text is the one that a history starts with. `<a|b>` stands for a choice.
FILES = {
    "dbt_project.yml": """
        name: shop
        profile: shop
        on-run-start: "{{ \\"insert into raw.audit values ('start')\\" if var('audit', 0) == 1 }}"
        on-run-end: "{{ \\"insert into raw.audit values ('end')\\" if var('audit', 0) == 2 }}"
        vars: {least: <0|15>}
    """,
    "models/sources.yml": """
        sources:
          - name: raw
            tables:
              - {name: orders, config: {event_time: updated_at}}
              - {name: customers}
              - {name: ranked}
              - {name: audit}
    """,
    "seeds/countries.csv": """
        country,label
        no,<Norway|Norge>
        se,Sweden
    """,
    "macros/macros.sql": """
        {% macro cents(column) %} {{ column }} * <100|1000> {% endmacro %}

        {% macro values_of(relation, column) %}
          {% set query %} select distinct {{ column }} from {{ relation }} order by 1 {% endset %}
          {{ return(run_query(query).columns[0].values() if execute else []) }}
        {% endmacro %}

        {% test at_most(model, column_name, most) %}
          select * from {{ model }} where {{ column_name }} > {{ most }}
        {% endtest %}
    """,
    "macros/materialization.sql": """
        {% materialization replaced, default %}
          {% call statement('main') %}
            create or replace table {{ this }} as select *, <1|2> as mark from ({{ sql }})
          {% endcall %}
          {% do adapter.commit() %}
          {{ return({'relations': [this.incorporate(type='table')]}) }}
        {% endmaterialization %}
    """,
    "models/staged.sql": """
        {{ config(materialized='<view|table|ephemeral>') }}
        select id, customer, amount, updated_at<|, 1 as extra> from {{ source('raw', 'orders') }}
    """,
    "models/priced.sql": """
        {{ config(materialized='ephemeral') }}
        select customer, {{ cents('amount') }} as cents from {{ ref('staged') }}
        where amount >= {{ var('least') }} < |-- a comment>
    """,
    "models/totals.sql": """
        {{ config(materialized='<table|view>', persist_docs={'relation': true}) }}
        select customer, <sum|max>(cents) as cents from {{ ref('priced') }} group by 1
    """,
    "models/labelled.sql": """
        {{ config(materialized='table') }}
        select customer, label from {{ ref('totals') }}
        <left|inner> join {{ source('raw', 'customers') }} on name = customer
        left join {{ ref('countries') }} using (country)
    """,
    "models/pivoted.sql": """
        {{ config(materialized='table') }}
        select count(*) as everyone
        {% for name in values_of(ref('totals'), 'customer') %}
          , count(*) filter (customer = '{{ name }}') as "{{ name }}"
        {% endfor %}
        from {{ ref('totals') }}
    """,
    "models/ranks.sql": """
        {{ config(materialized='table') }}
        pivot (select name, doubled(rank) as rank from {{ source('raw', 'ranked') }})
        on name using sum(rank)
    """,
    "models/appended.sql": """
        {{ config(materialized='incremental', incremental_strategy='append') }}
        select id, updated_at from {{ ref('staged') }}
        {% if is_incremental() and <true|false> %}
          where updated_at > (select max(updated_at) from {{ this }})
        {% endif %}
    """,
    "models/replaced.sql": """
        {{ config(
          materialized='incremental', incremental_strategy='delete+insert', unique_key='id',
          on_schema_change='<append_new_columns|sync_all_columns|ignore|fail>'
        ) }}
        select * from {{ ref('staged') }}
    """,
    "models/merged.sql": """
        {{ config(
          materialized='<incremental|table>', incremental_strategy='merge', unique_key='id'
        ) }}
        select id, max(amount) as amount, max(updated_at) as updated_at from {{ ref('staged') }}
        {% if is_incremental() %}
          where updated_at >= (select max(updated_at) from {{ this }})
        {% endif %}
        group by id
    """,
    "models/batched.sql": """
        {{ config(
          materialized='incremental', incremental_strategy='microbatch', event_time='updated_at',
          batch_size='month', begin='2026-01-01'
        ) }}
        select updated_at, {{ cents('amount') }} as cents from {{ source('raw', 'orders') }}
    """,
    "snapshots/history.sql": """
        {% snapshot history %}
          {{ config(
            unique_key='name', strategy='check', check_cols=<'all'|['country']>,
            hard_deletes='<invalidate|ignore>'
          ) }}
          select * from {{ source('raw', 'customers') }}
        {% endsnapshot %}
    """,
    "models/current.sql": """
        {{ config(materialized='table') }}
        select name, country from {{ ref('history') }} where dbt_valid_to is null
    """,
    "models/hooked.sql": """
        {{ config(
          materialized='table',
          post_hook="<insert into raw.audit values ('hook')|delete from {{ this }} where n = 1>"
        ) }}
        select count(*) as n from {{ ref('merged') }}
    """,
    "models/audited.sql": """
        {{ config(materialized='table') }}
        -- depends_on: {{ ref('hooked') }}
        select <distinct what|count(*) as n> from {{ source('raw', 'audit') }}
    """,
    "models/custom.sql": """
        {{ config(materialized='replaced', meta=<{}|{'rocky': {'skip': {'eligible': true} } }>) }}
        select label from {{ ref('labelled') }}
    """,
    "models/python.py": """
        def model(dbt, session):
            dbt.config(materialized="table")
            return dbt.ref("custom").aggregate("mark, count(<*|label>) as n")
    """,
    "models/last.sql": """
        {{ config(materialized='table') }}
        select <n|n + 1|n + mark|missing> as n from {{ ref('python') }}
    """,
    "tests/singular.sql": """
        select * from {{ ref('labelled') }} where label <= 'Denmark'|is null>
    """,
    "models/tests.yml": """
        models:
          - name: totals
            description: <What each has spent|Spending>
            columns:
              - name: customer
                data_tests:
                  - unique
                  - relationships:
                      arguments: {to: "source('raw', 'customers')", field: name}
                      config: {severity: warn, store_failures: <false|true>}
          - name: merged
            columns:
              - name: amount
                data_tests: [{at_most: {arguments: {most: <90|60>}}}]
          - name: replaced
            columns: [{name: id, data_tests: [not_null, unique]}]
        unit_tests:
          - name: keeps_open_versions
            model: current
            given:
              - input: ref('history')
                rows: [{name: a}, {name: b, dbt_valid_to: '2026-01-01'}]
            expect:
              rows: [{name: <a|a|a|b>}]
    """,
}

# `{n}` is a small number, and `{name}` a customer's.
CHANGES = (
    "INSERT INTO raw.orders SELECT max(id) + 1, '{name}', {n} * 10, max(updated_at) "
    "+ INTERVAL 9 DAY FROM raw.orders",
    "INSERT INTO raw.orders VALUES (nullif({n}, 3), '{name}', 5, '2026-01-01')",
    "UPDATE raw.orders SET amount = amount + 20 * {n} WHERE customer = '{name}'",
    "UPDATE raw.orders SET customer = '{name}' WHERE id = {n}",
    "UPDATE raw.orders SET updated_at = updated_at + INTERVAL 20 DAY WHERE id = {n}",
    "DELETE FROM raw.orders WHERE id = {n} AND id > 1 OR id IS NULL OR amount > 90 OR amount = 5",
    "UPDATE raw.customers SET rank = {n} WHERE name = '{name}'",
    "UPDATE raw.customers SET country = ['no', 'se', 'dk'][{n}] WHERE name = '{name}'",
    "INSERT INTO raw.customers SELECT 'c', 'no', {n} FROM raw.customers HAVING count(*) = 2",
    "DELETE FROM raw.customers WHERE name = 'c'",
    "CREATE OR REPLACE VIEW raw.ranked AS SELECT name, rank + {n} AS rank FROM raw.customers",
    "CREATE OR REPLACE MACRO doubled(x) AS x * {n}",
)
REPAIR = """
    DELETE FROM raw.orders WHERE id IS NULL OR amount = 5;
    UPDATE raw.orders SET amount = 10 WHERE amount > 60;
    DROP TABLE IF EXISTS replaced;
    DROP TABLE IF EXISTS merged;
"""
BY_HAND = {
    "countries": "UPDATE countries SET label = '{name}'",
    "labelled": "UPDATE labelled SET label = '{name}' WHERE customer = 'a'",
    "pivoted": "ALTER TABLE pivoted ADD COLUMN IF NOT EXISTS note VARCHAR",
    "replaced": "UPDATE replaced SET id = 9 WHERE id = {n}",
    "merged": "UPDATE merged SET amount = {n}",
    "batched": "DELETE FROM batched WHERE cents < 1500",
    "history": "DELETE FROM history WHERE name = '{name}'",
    "current": "DROP TABLE current",
    "custom": "DELETE FROM custom WHERE label = 'Sweden'",
    "last": "INSERT INTO last VALUES ({n})",
}


def text_of(name, choose):
    """Return a file's text, with what `choose` takes of each choice."""
    choice = re.compile(r"<([^<>\n]*\|[^<>\n]*)>")
    return choice.sub(lambda found: choose(found[1].split("|")), dedent(FILES[name]).lstrip())
