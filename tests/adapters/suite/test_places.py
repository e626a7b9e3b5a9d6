"""A rejected query is blamed on its own file on every warehouse."""

from tests.harness import EPHEMERAL


def test_a_misspelt_column_in_an_ephemeral_model_is_blamed_on_its_file(site):
    site.model("base", "SELECT amont,\n    id\nFROM raw.orders", EPHEMERAL)
    site.model("m", "-- A reader.\nSELECT *\nFROM base")

    [error] = site.command("run").json["errors"]

    assert error["error"].startswith("models/base.sql:1: model base: ")
    assert error["error"].endswith("\n  1 | SELECT amont,")
