"""Checks and contracts give the same verdicts on every warehouse."""

# Each kind of test, and how many of the three orders break it.
TESTS = {
    'type = "not_null"\ncolumn = "customer"': 1,
    'type = "unique"\ncolumn = "amount"': 1,
    'type = "composite"\nkind = "unique"\ncolumns = ["id", "amount"]': 0,
    'type = "accepted_values"\ncolumn = "customer"\nvalues = ["a", "it\'s"]': 1,
    'type = "accepted_values"\ncolumn = "amount"\nvalues = [10]': 2,
    'type = "in_range"\ncolumn = "id"\nmin = "2"': 1,
    'type = "regex_match"\ncolumn = "customer"\npattern = \'^[a\\d]\'': 1,
    'type = "relationships"\ncolumn = "amount"\nto_table = "raw.orders"\nto_column = "id"': 3,
    'type = "expression"\nexpression = "amount > 10"\nfilter = "id < 3"': 1,
    'type = "row_count_range"\nmax = 2': 1,
    'type = "aggregate"\nop = "sum"\ncolumn = "amount"\ncmp = "eq"\nvalue = "50"': 0,
    'type = "not_in_future"\ncolumn = "updated_at"': 1,
    'type = "older_than_n_days"\ncolumn = "updated_at"\ndays = 2': 1,
}
CONTRACT = """
[[columns]]
name = "customer"
type = "String"
nullable = false

[[columns]]
name = "updated_at"
type = "Timestamp"

[[columns]]
name = "amount"
type = "Date"
"""


def test_each_kind_of_test_counts_the_offending_rows(site):
    site.add_order((3, None, 20, "2999-01-01 00:00:00"))
    tests = "".join(f'[[tests]]\nname = "t{n}"\n{text}\n' for n, text in enumerate(TESTS))
    site.model("m", "SELECT * FROM raw.orders", tests)

    [model] = site.command("run").json["check_results"]

    assert [(check.get("error"), check["failing_rows"]) for check in model["checks"]] == [
        (None, count) for count in TESTS.values()
    ]
    assert "2999-01-01" in model["checks"][0]["sample"][0]


def test_a_broken_contract_holds_back_the_readers(site):
    site.add_order((3, None, 30, "2026-01-03 00:00:00"))
    site.model("m", "SELECT * FROM raw.orders")
    site.write("models/m.contract.toml", CONTRACT)
    site.model("reader", "SELECT * FROM m")

    answer = site.command("run")

    [model] = answer.json["check_results"]
    assert {check["name"]: check["failing_rows"] for check in model["checks"]} == {
        "contract": 1,
        "contract_not_null_customer": 1,
    }
    assert "amount  Date" in answer.stderr
    assert f"{site.schema}.reader" not in site.tables()
