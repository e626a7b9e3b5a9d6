"""Columns that decide a result although no expression names them outright."""

import pytest

from tests.harness import EPHEMERAL, VIEW


@pytest.fixture
def pairs(project):
    project.configure('[run]\nskip_unchanged = true\nskip_evidence = "content"\n')
    project.sql("CREATE TABLE pairs AS FROM (VALUES (1, 10), (1, 20)) t(id, x)")
    return project


@pytest.mark.parametrize(
    "subquery",
    [
        "SELECT * FROM pairs GROUP BY ALL HAVING count(*) > 1",
        "SELECT *, count(*) AS n FROM pairs GROUP BY ALL HAVING n > 1",
        "SELECT * RENAME (x AS z) FROM pairs WHERE z = 30",
    ],
)
def test_a_star_under_exists_is_read_when_another_clause_uses_it(pairs, subquery):
    pairs.model("found", f"SELECT EXISTS ({subquery}) AS found")
    pairs.run()
    assert pairs.rows("found") == [(False,)]
    pairs.sql("UPDATE pairs SET x = 30")
    pairs.run()
    assert pairs.rows("found") == [(True,)]


@pytest.mark.parametrize(
    ("parent", "sidecar", "before", "after"),
    [
        ("SELECT x AS w, alias.w + 1 AS z FROM pairs", VIEW, [(11,), (21,)], [(31,), (31,)]),
        ("SELECT x AS w, id AS z FROM pairs WHERE alias.w > 15", EPHEMERAL, [(1,)], [(1,), (1,)]),
    ],
)
def test_an_output_that_is_reused_through_alias_is_read(pairs, parent, sidecar, before, after):
    pairs.model("parent", parent, sidecar)
    pairs.model("child", "SELECT z FROM parent")
    pairs.run()
    assert pairs.rows("child") == before
    pairs.sql("UPDATE pairs SET x = 30")
    pairs.run()
    assert pairs.rows("child") == after


def test_a_join_using_rowid_follows_the_order_of_the_rows(pairs):
    pairs.sql("CREATE TABLE first AS SELECT 1 AS n")
    pairs.model("top", "SELECT x FROM pairs JOIN first USING (rowid)")
    pairs.run()
    assert pairs.rows("top") == [(10,)]
    pairs.sql("UPDATE pairs SET x = 30 - x")
    pairs.run()
    assert pairs.rows("top") == [(20,)]
