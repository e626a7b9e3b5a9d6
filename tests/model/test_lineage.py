"""`rocky lineage` and `rocky dag --column-lineage`."""

import pytest

from tests.harness import EPHEMERAL


def lines(edges):
    def name(end):
        return f"{end['model']}.{end['column']}"

    return {f"{name(e['source'])} > {name(e['target'])}: {e['transform']}" for e in edges}


@pytest.fixture
def layered(project):
    project.model("stg", "SELECT * EXCLUDE (secret) FROM raw.orders", EPHEMERAL)
    project.model(
        "totals",
        """WITH paid AS (SELECT customer, amount * 2 AS doubled FROM stg WHERE state = 'paid')
        SELECT customer, sum(doubled) AS total FROM paid GROUP BY ALL""",
    )
    project.model("report", "SELECT * FROM totals")
    return project


def test_a_models_columns_neighbours_and_reads(layered):
    found = layered.command("lineage", "totals").json
    assert found["columns"] == [{"name": "customer"}, {"name": "total"}]
    assert (found["upstream"], found["downstream"]) == (["stg"], ["report"])
    assert {"amount", "customer", "state"} <= set(found["reads"]["stg"])
    assert lines(found["edges"]) == {
        "stg.customer > totals.customer: direct",
        "stg.amount > totals.total: aggregation: sum",
    }
    assert not layered.database.exists()


def test_a_column_is_traced_to_its_source(layered):
    found = layered.command("lineage", "report", "--column", "TOTAL").json
    assert (found["column"], found["direction"]) == ("total", "upstream")
    assert lines(found["trace"]) == {
        "totals.total > report.total: direct",
        "stg.amount > totals.total: aggregation: sum",
        "raw.orders.amount > stg.amount: direct",
    }


def test_a_column_is_traced_to_its_readers(layered):
    found = layered.command("lineage", "stg", "--column", "amount", "--downstream").json
    assert found["direction"] == "downstream"
    assert lines(found["trace"]) == {
        "stg.amount > totals.total: aggregation: sum",
        "totals.total > report.total: direct",
    }


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT a::INT AS x FROM t", {"main.t.a > m.x: cast"}),
        ("SELECT TRY_CAST(a AS INT) AS x FROM t", {"main.t.a > m.x: try_cast"}),
        ("SELECT 1 AS x, max(a) FROM t", {"main.t.a > m.#2: aggregation: max"}),
        ("SELECT u.a AS x FROM t JOIN u USING (id)", {"main.u.a > m.x: direct"}),
        (
            "SELECT a AS x FROM t UNION ALL SELECT b FROM u",
            {"main.t.a > m.x: direct", "main.u.b > m.x: direct"},
        ),
    ],
)
def test_edges_of_one_query(project, sql, expected):
    project.model("m", sql)
    assert lines(project.command("lineage", "m").json["edges"]) == expected


def test_a_surrogate_key_comes_from_its_columns(project):
    project.model("m", "SELECT a AS b FROM t", '[[surrogate_key]]\nname = "k"\ncolumns = ["b"]')
    trace = project.command("lineage", "m", "--column", "k").json["trace"]
    assert lines(trace) == {"main.t.a > m.k: expression"}


def test_columns_picked_by_a_pattern_may_have_any_name(project):
    project.model("m", "SELECT COLUMNS('am.*') FROM t")
    project.model("n", "SELECT amount FROM m")
    assert lines(project.command("lineage", "n", "--column", "amount").json["trace"]) == {
        "m.amount > n.amount: direct",
        "main.t.* > m.amount: expression",
    }


def test_a_column_that_the_model_cannot_have_is_refused(layered):
    layered.model("counted", "SELECT customer, count(*) FROM totals GROUP BY ALL")
    layered.model("copy", "SELECT * FROM stg")
    assert "did you mean 'total'?" in layered.refused("lineage", "report", "--column", "totl")
    assert "no column 'totl'" in layered.refused("lineage", "counted", "--column", "totl")
    assert "no column 'secret'" in layered.refused("lineage", "copy", "--column", "secret")
    assert "requires --column" in layered.refused("lineage", "stg", "--downstream", code=2)


def test_the_dag_carries_column_edges_on_request(layered):
    assert "column_lineage" not in layered.command("dag").json
    edges = lines(layered.command("dag", "--column-lineage").json["column_lineage"])
    assert {"raw.orders.* > stg.*: direct", "totals.total > report.total: direct"} <= edges
