"""A build that fails a blocking check is not published, whatever its strategy or warehouse."""

import pytest

from tests.adapters.suite.test_strategies import ALL, DAILY, WINDOW, strategy
from tests.harness import INCREMENTAL, VIEW

POSITIVE = '\n[[tests]]\ntype = "in_range"\ncolumn = "amount"\nmin = "0"\n'
AT_LEAST_TWO = '\n[[tests]]\ntype = "row_count_range"\nmin = 2\n'
GATE = "[run]\nskip_unchanged = {}\n"
DAYS = ("--from", "2026-01-01", "--to", "2026-01-04")
TABLES = {
    "whole": (ALL, ""),
    "appended": (ALL, INCREMENTAL),
    "upserted": (ALL, INCREMENTAL + 'unique_key = "id"'),
    "merged": (ALL, strategy("merge", 'unique_key = "id"')),
    "replaced": (ALL, strategy("delete_insert", 'partition_by = "id"')),
    "history": (ALL, strategy("snapshot", 'unique_key = "id"\nupdated_at = "updated_at"')),
    "daily": (WINDOW, DAILY),
}
GOOD_AND_BAD = (3, "c", 30, "2026-01-03 00:00:00"), (4, "d", -40, "2026-01-04 00:00:00")


def write_tables(site, checks):
    for name, (sql, sidecar) in TABLES.items():
        site.model(name, sql, sidecar + checks)


def amounts(site):
    return {name: site.rows(f"{site.schema}.{name}", "amount") for name in TABLES}


def others(site):
    return {name for name in site.tables() if not name.startswith("raw.")}


@pytest.mark.parametrize("gate", ["true", "false"])
def test_the_last_good_table_stays_until_the_source_is_repaired(site, gate):
    site.configure(GATE.format(gate))
    # The first day alone has too few rows, and each batch of new rows has too.
    write_tables(site, POSITIVE + AT_LEAST_TWO)
    site.run(*DAYS)
    tables = others(site)
    site.add_order(*GOOD_AND_BAD)

    answer = site.command("run", *DAYS)

    assert (answer.code, answer.built, answer.json["tables_failed"]) == (1, set(), len(TABLES))
    assert [[c["failing_rows"] for c in m["checks"]] for m in answer.json["check_results"]] == [
        [1, 0]
    ] * len(TABLES)
    assert "-40" in answer.stderr and f"{site.schema}.daily is as it was\n" in answer.stderr
    assert amounts(site) == {name: [(10,), (20,)] for name in TABLES}
    assert others(site) == tables

    site.sql("UPDATE raw.orders SET amount = 40 WHERE id = 4")
    assert site.run(*DAYS).built == set(TABLES)
    assert amounts(site) == {name: [(10,), (20,), (30,), (40,)] for name in TABLES}
    assert others(site) == tables


def test_a_first_build_that_fails_leaves_no_table(site):
    write_tables(site, POSITIVE)
    site.model("live", ALL, VIEW + POSITIVE)
    site.add_order(*GOOD_AND_BAD)
    answer = site.command("run", *DAYS)
    assert answer.stderr.count("was not created") == len(TABLES) + 1
    assert others(site) == set()


def test_a_check_sees_the_kept_rows_with_the_new_ones(site):
    site.model("m", ALL, INCREMENTAL + '[[tests]]\ntype = "unique"\ncolumn = "customer"')
    site.run()
    site.add_order((3, "a", 30, "2026-01-03 00:00:00"))
    assert site.command("run").code == 1
    assert site.rows(f"{site.schema}.m", "id") == [(1,), (2,)]


@pytest.mark.parametrize(("before", "after"), [(VIEW, VIEW), ("", VIEW), (VIEW, "")])
def test_a_new_definition_that_fails_is_rolled_back(site, before, after):
    site.model("m", "SELECT amount FROM raw.orders", before + POSITIVE)
    site.run()
    site.model("m", "SELECT -amount AS amount FROM raw.orders", after + POSITIVE)
    assert site.command("run").code == 1
    assert site.rows(f"{site.schema}.m") == [(10,), (20,)]
    site.model("m", "SELECT 2 * amount AS amount FROM raw.orders")
    site.run()
    assert site.rows(f"{site.schema}.m") == [(20,), (40,)]
    assert others(site) == {f"{site.schema}.m"}


def test_a_new_column_arrives_only_with_a_build_that_passes(site):
    sidecar = INCREMENTAL + 'on_schema_change = "append_new_columns"' + POSITIVE
    site.model("m", ALL, sidecar)
    site.run()
    site.add_order((3, "c", -30, "2026-01-03 00:00:00"))
    site.sql("ALTER TABLE raw.orders ADD COLUMN extra INTEGER")
    assert site.command("run").code == 1
    assert {len(row) for row in site.rows(f"{site.schema}.m")} == {4}
    site.sql("UPDATE raw.orders SET amount = 30, extra = 7 WHERE id = 3")
    site.run()
    assert site.rows(f"{site.schema}.m", "id, extra") == [(1, None), (2, None), (3, 7)]


def test_an_error_of_the_strategy_names_the_table_and_not_its_draft(site):
    site.model("m", ALL, INCREMENTAL + POSITIVE)
    site.run()
    site.sql("ALTER TABLE raw.orders ADD COLUMN extra INTEGER")
    assert f"that {site.schema}.m lacks" in site.command("run").stderr
    assert others(site) == {f"{site.schema}.m"}
