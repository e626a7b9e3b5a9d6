import pytest

from tests.features.unit_tests.support import case, verdict
from tests.harness import EPHEMERAL, INCREMENTAL, ORDERS, VIEW

TOTAL = "SELECT sum(amount) AS total FROM "


@pytest.mark.parametrize("ref", ["orders", "raw__orders", "SHOP__raw__Orders"])
@pytest.mark.parametrize("strategy", ["", VIEW, EPHEMERAL])
def test_rows_stand_in_for_a_source(project, ref, strategy):
    test = case("{total = 3}", **{ref: "{amount = 1}, {amount = 2}"})
    project.model("m", "SELECT sum(raw.orders.amount) AS total FROM raw.orders", strategy + test)
    assert verdict(project) is None


@pytest.mark.parametrize("strategy", ["", VIEW, EPHEMERAL])
def test_rows_stand_in_for_a_model_even_where_it_can_be_built(project, strategy):
    project.write("data/seed.sql", ORDERS)
    project.model("parent", "FROM raw.orders", strategy)
    project.model("m", TOTAL + "parent", case("{total = 7}", parent="{amount = 7}"))
    assert verdict(project) is None


def test_a_source_is_given_through_an_ephemeral_model(project):
    project.model("parent", "SELECT amount * 2 AS amount FROM raw.orders", EPHEMERAL)
    test = case("{amount = 4}, {amount = 2}", True, orders="{amount = 1}, {amount = 2}")
    project.model("m", "FROM parent ORDER BY amount DESC", test)
    assert verdict(project) is None


def test_what_is_not_given_comes_from_the_seed_script_and_tests_do_not_leak(project):
    project.write("data/seed.sql", ORDERS)
    project.model("parent", "FROM raw.orders")
    tests = case("{total = 1}", name="a", parent="{amount = 1}") + case("{total = 30}", name="b")
    project.model("m", TOTAL + "parent", tests)
    assert project.command("test").json["unit_tests"]["passed"] == 2


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "reads parent, which is neither given nor built in memory (it needs raw.orders)"),
        ({"parent": ""}, "reads raw.rates, which is neither given nor created by data/seed.sql"),
        ({"parnet": ""}, "does not read\n  hint: did you mean 'parent'?"),
        ({"raw__orders": ""}, "'raw.orders', which model m does not read"),
        ({"rates": "", "raw__rates": ""}, "'raw.rates' is given twice"),
        ({"parent": "{amont = 1}"}, "no column 'amont'\n  hint: did you mean 'amount'?"),
        ({"parent": "{amount = 1.5}", "rates": ""}, "is INTEGER, and cannot hold 1.5"),
        ({"parent": "{amount = 'x'}", "rates": ""}, "the rows given for 'parent' do not load"),
    ],
)
def test_a_faulty_given_is_explained(project, given, message):
    project.model("parent", "SELECT amount::INTEGER AS amount FROM raw.orders")
    project.model("m", TOTAL + "parent, raw.rates", case("{total = 1}", **given))
    assert message in verdict(project)


def test_a_ref_that_fits_two_tables_is_refused(project):
    project.model("m", "FROM a.t UNION ALL FROM b.t", case("", t=""))
    assert "write one of shop.a.t, shop.b.t" in verdict(project)


def test_a_column_that_no_row_names_is_null(project):
    sql = """
        SELECT o.id, coalesce(note, 'none') AS note, upper(c.name) AS name, o.amount + 1 AS more
        FROM raw.orders o LEFT JOIN raw.customers c USING (customer) WHERE c.gone IS NULL
    """
    expect = "{id = 1, note = 'none'}, {id = 2, note = 'none', more = 3}"
    project.model("m", sql, case(expect, orders="{id = 1}, {id = 2, amount = 2}", customers=""))
    assert verdict(project) is None


def test_strings_are_dates_unless_the_sql_takes_them_for_text(project):
    sql = "SELECT day + 1 AS next, hour(seen) AS h, substr(code, 1, 4) AS y FROM raw.t"
    rows = "{day = '2026-01-31', seen = '2026-01-01T09:30:00', code = '2025-01-01'}"
    project.model("m", sql, case("{next = '2026-02-01', h = 9, y = '2025'}", t=rows))
    assert verdict(project) is None


def test_givens_take_the_types_of_the_seed_script(project):
    project.write("data/seed.sql", "CREATE TABLE t (price DECIMAL(6, 2), day VARCHAR)")
    test = case("{p = '3.00', d = 'VARCHAR'}", t="{price = 3, day = '2026-01-01'}")
    project.model("m", "SELECT price::VARCHAR AS p, typeof(day) AS d FROM t", test)
    assert verdict(project) is None


def test_variables_are_bound_and_the_incremental_filter_passes_every_row(project):
    sql = "SELECT id * @var(k, 1) AS id, updated_at FROM raw.t WHERE @incremental_filter"
    project.model("m", sql, INCREMENTAL + case("{id = 5}", t="{id = 1, updated_at = 2026-01-01}"))
    assert verdict(project, "--var", "k=5") is None
    assert "missing" in verdict(project)


def test_an_omitted_column_gets_a_type_where_a_function_needs_one(project):
    sql = "SELECT id, year(a) y, year(b), date_trunc('month', c), d + INTERVAL 1 DAY FROM raw.t"
    project.model("m", sql, case("{id = 1}", t="{id = 1}"))
    assert verdict(project) is None
