"""What each kind of check counts as an offending row."""

import pytest

ROWS = """
    FROM (VALUES
        (1, 'a', 5, DATE '2020-01-01'),
        (1, 'b', 15, DATE '2999-01-01'),
        (2, 'B', NULL, NULL),
        (NULL, 'it''s', -1, current_date),
        (NULL, NULL, 5, DATE '2020-01-01')
    ) t(id, "order", amount, day)
"""

# The test, and how many rows above offend against it.
CASES = [
    ('type = "not_null", column = "id"', 2),
    ('type = "not_null", column = "id", filter = "amount < 0 OR amount > 9 -- note"', 1),
    ('type = "unique", column = "id"', 1),
    ('type = "unique", column = "order"', 0),
    ('type = "accepted_values", column = "order", values = ["a", "it\'s"]', 2),
    ('type = "accepted_values", column = "id", values = ["1", "2"]', 0),
    ('type = "relationships", column = "amount", to_table = "fives", to_column = "n"', 2),
    ('type = "relationships", column = "id", to_table = "shop.raw.orders", to_column = "id"', 0),
    ('type = "expression", expression = "amount > 0"', 1),
    ('type = "expression", expression = "amount IN (SELECT n FROM fives)"', 2),
    ('type = "row_count_range", min = 5, max = 5', 0),
    ('type = "row_count_range", max = 4', 1),
    ('type = "row_count_range", min = 3, filter = "id = 1"', 1),
    ('type = "in_range", column = "amount", min = "-1", max = "14.5"', 1),
    ('type = "in_range", column = "amount", min = "5"', 1),
    ('type = "regex_match", column = "order", pattern = "^[a-z]$"', 2),
    ('type = "aggregate", op = "sum", column = "amount", cmp = "eq", value = "24"', 0),
    ('type = "aggregate", op = "count", cmp = ">", value = "5"', 1),
    ('type = "aggregate", op = "max", column = "id", cmp = "lt", value = "9", filter = "false"', 1),
    ('type = "composite", kind = "unique", columns = ["id", "order"]', 0),
    ('type = "composite", kind = "unique", columns = ["amount", "day"]', 1),
    ('type = "unique_expr", key_expr = "lower(\\"order\\")"', 1),
    ('type = "not_in_future", column = "day"', 1),
    ('type = "older_than_n_days", column = "day", days = 30', 2),
]


def checks(answer):
    return [check for model in answer.json["check_results"] for check in model["checks"]]


def test_each_kind_finds_the_rows_that_break_it(shop):
    tests = ",\n".join(f'{{ {test}, severity = "warning" }}' for test, _ in CASES)
    shop.model("m", ROWS, f"tests = [\n{tests}\n]", schema="elsewhere")
    shop.model("fives", "SELECT 5 AS n", schema="other")
    found = checks(shop.run())
    assert [check.get("error") for check in found] == [None] * len(CASES)
    assert [(t, check["failing_rows"]) for (t, _), check in zip(CASES, found, strict=True)] == CASES
    assert len({check["name"] for check in found}) == len(CASES)


def test_a_failure_shows_a_few_rows_and_the_store_keeps_none(shop):
    sql = "SELECT concat('secret ', 'x', n) AS note, NULL::INT AS id FROM range(9) r(n)"
    shop.model("m", sql, '[[tests]]\ntype = "not_null"\ncolumn = "id"')
    answer = shop.command("run")
    assert "model m: check not_null_id failed: 9 offending rows" in answer.stderr
    assert answer.stderr.count("secret x") == 5
    assert b"secret x" not in shop.state.read_bytes()


def test_a_named_test_takes_its_column_and_severity_from_its_use(shop):
    shop.write("models/test_definitions.toml", '[positive]\ntype = "in_range"\nmin = "15"')
    use = '[[use_test]]\nname = "positive"\ncolumn = "amount"\nseverity = "warning"'
    shop.model("m", "FROM raw.orders", use)
    [check] = checks(shop.run())
    assert (check["name"], check["failing_rows"]) == ("positive_amount", 1)


@pytest.mark.parametrize(
    ("sidecar", "message"),
    [
        ('[[tests]]\ntype = "notnull"', "did you mean 'not_null'?"),
        ('[[tests]]\ntype = "unique"', "a unique test needs `column`"),
        ('[[tests]]\ntype = "in_range"\ncolumn = "id"', "needs `min` or `max`"),
        ('[[tests]]\ntype = "in_range"\ncolumn = "id"\nmin = "1 OR true"', "tests.0.min"),
        ('[[tests]]\ntype = "not_null"\ncolumn = "id"\nmax = 1', "no use for `max`"),
        ('[[tests]]\ntype = "expression"\nexpression = "id >"', "test expression: syntax error"),
        ('[[tests]]\ntype = "expression"\nexpression = "1); DROP TABLE m; --"', "more than one"),
        ('[[use_test]]\nname = "absent"', "unknown test 'absent'"),
        ('[strategy]\ntype = "ephemeral"\n[[tests]]\ntype = "unique"\ncolumn = "id"', "ephemeral"),
    ],
)
def test_a_malformed_test_is_refused(shop, sidecar, message):
    shop.model("m", "FROM raw.orders", sidecar)
    assert message in shop.refused("run")


@pytest.mark.parametrize(
    ("contract", "offence"),
    [
        ('[[columns]]\nname = "ID"\ntype = "Int32"\nnullable = false', None),
        ('[[columns]]\nname = "optional"\ntype = "String"\nnullable = false', None),
        ('[[columns]]\nname = "id"\ntype = "String"', "String    INTEGER"),
        ('[[columns]]\nname = "customer"\nnullable = false', "contract_not_null_customer"),
        ('[rules]\nrequired = ["sku"]', "  absent"),
    ],
)
def test_a_run_holds_the_built_table_to_its_contract(shop, contract, offence):
    shop.sql("UPDATE raw.orders SET customer = NULL WHERE id = 1")
    shop.model("m", "FROM raw.orders")
    shop.write("models/m.contract.toml", contract)
    answer = shop.command("run")
    assert answer.code == (1 if offence else 0)
    assert (offence or "built m") in answer.stderr


@pytest.mark.parametrize("column", ["email", "user"])
def test_a_column_that_the_table_lacks_cannot_pass(shop, column):
    shop.model("email", "SELECT 1 AS id", f'[[tests]]\ntype = "not_null"\ncolumn = "{column}"')
    assert "could not be evaluated" in shop.command("run").stderr


@pytest.mark.parametrize(
    ("value", "accepted", "passes"),
    [
        ("2", '["1.6"]', False),
        ("1.50", '["1.5"]', True),
        ("true", "[true]", True),
        ("'01'", "[1]", False),
    ],
)
def test_accepted_values_are_not_rounded_to_fit(shop, value, accepted, passes):
    test = f'[[tests]]\ntype = "accepted_values"\ncolumn = "v"\nvalues = {accepted}'
    shop.model("m", f"SELECT {value} AS v", test)
    [check] = checks(shop.command("run"))
    assert (check["passed"], check.get("error")) == (passes, None)
