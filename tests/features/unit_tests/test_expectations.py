import pytest

from tests.features.unit_tests.support import case, verdict


@pytest.mark.parametrize(
    ("sql", "right", "wrong"),
    [
        ("2", "2.0", "1.5"),
        ("10.00::DECIMAL(6, 2)", "10", "10.001"),
        ("0.1::DOUBLE + 0.2", "0.3", "0.3000001"),
        ("0.1::FLOAT", "0.1", "0.11"),
        ("9007199254740993", "9007199254740993", "9007199254740992"),
        ("true", "true", "1"),
        ("'007'", "'007'", "7"),
        ("DATE '2026-01-02'", "'2026-01-02'", "'2026-01-02 10:00:00'"),
        ("TIMESTAMP '2026-01-02'", "2026-01-02", "'soon'"),
        ("TIMESTAMPTZ '2026-01-02 10:00:00'", "2026-01-02T12:00:00+02:00", "'2026-01-02 12:00'"),
        ("INTERVAL 2 DAY", "'2 days'", "'1 day'"),
        ("[1.5, 2]", "[1.5, 2]", "[1.5]"),
        ("{'a': 1, 'b': NULL}", "{a = 1}", "{a = 1, b = 2}"),
    ],
)
def test_values_compare_by_meaning_and_are_not_rounded(project, sql, right, wrong):
    tests = case(f"{{v = {right}}}", name="right") + case(f"{{v = {wrong}}}", name="wrong")
    project.model("m", f"SELECT {sql} AS v", tests)
    [failure] = project.command("test").json["failures"]
    assert failure["name"] == "m::wrong"
    assert "the rows differ" in failure["error"]


def test_a_failure_lists_missing_and_unexpected_rows_on_the_named_columns(project):
    sql = "FROM (VALUES (1, 'a', 0), (1, 'a', 0), (2, 'b', 0)) t(id, Name, other)"
    project.model("m", sql, case("{id = 1, name = 'a'}, {id = 2}"))
    assert verdict(project).splitlines() == [
        "the rows differ: 2 expected, 3 returned",
        "  missing:    { id = 2, Name = NULL }",
        '  unexpected: { id = 1, Name = "a" }',
        '  unexpected: { id = 2, Name = "b" }',
    ]


def test_order_counts_only_when_asked(project):
    sql, rows = "FROM range(2) t(n) ORDER BY n DESC", "{n = 0}, {n = 1}"
    project.model("m", sql, case(rows))
    assert verdict(project) is None
    project.model("m", sql, case(rows, ordered=True))
    assert "order differs from row 1" in verdict(project)


def test_no_rows_means_none_and_a_long_difference_is_cut(project):
    project.model("m", "FROM range(25)", case(""))
    assert verdict(project).endswith("and 15 more unexpected")


def test_an_expected_column_must_exist(project):
    project.model("m", "SELECT 1 AS total", case("{totl = 1}"))
    assert "did you mean 'total'?" in verdict(project)
