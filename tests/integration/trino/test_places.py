"""Trino names a line of the statement, which is not that of the file."""

from tests.harness import EPHEMERAL


def test_a_misspelt_column_has_the_line_of_its_file(site):
    site.model("other", "SELECT id\nFROM raw.orders", EPHEMERAL)
    site.model("base", "-- Orders.\nSELECT\n    id,\n    amont\nFROM other", EPHEMERAL)
    site.model("m", "SELECT *\nFROM base")

    [error] = site.command("run").json["errors"]

    assert error["error"].startswith("models/base.sql:4: model base: Column 'amont'")
    assert error["error"].endswith("\n  4 | amont")
