"""The servers' own ways of naming a sequence, or a table in a string."""

import pytest

from tests.adapters.cloud.test_faults import only


@only("snowflake")
@pytest.mark.parametrize(
    ("sql", "problem"),
    [
        ("SELECT raw.ids.NEXTVAL AS id", "would advance production's sequence raw.ids"),
        ("SELECT id FROM IDENTIFIER('prod.a')", "would read production's"),
        ("SELECT id FROM TABLE('prod.a')", "would read production's"),
    ],
)
def test_a_target_run_that_would_reach_production_is_refused(site, sql, problem):
    site.model("a", "SELECT id FROM raw.orders", schema="prod")
    site.run()
    site.model("b", sql)
    answer = site.command("run", "--target", "dev")
    assert answer.code == 1 and problem in answer.stderr
