"""A source counts as pinned only while it is what the run read."""

import duckdb
import pytest

from rocky_engine.features.replay import replayer
from tests.features.replay.support import CONTENT, by_name, verdicts, verified, why
from tests.harness import THIRD_ORDER


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (THIRD_ORDER, "raw.orders: it has changed since the run (2 rows then, 3 now)"),
        ("UPDATE raw.orders SET amount = 30 - amount", "raw.orders: it has changed"),
        ("ALTER TABLE raw.orders ALTER amount TYPE BIGINT", "its columns have changed"),
        ("DROP TABLE raw.orders", "an input is missing"),
        (
            "ALTER TABLE raw.orders RENAME TO old; CREATE VIEW raw.orders AS FROM raw.old",
            "its definition was not recorded",
        ),
    ],
)
def test_a_changed_source_is_not_read(chain, change, reason):
    chain.sql(change)
    models = verified(chain, drifted=["staged", "totals"])
    assert reason in why(models["staged"])
    assert "rows" not in models["staged"]
    assert why(models["totals"]) == "staged: this upstream cannot be replayed"


def test_only_the_columns_that_could_be_read_count(shop):
    shop.model("some", "SELECT id AS n, n + 1 AS next FROM raw.orders")
    shop.model("every", "SELECT * FROM raw.orders")
    shop.run()
    shop.sql("ALTER TABLE raw.orders ADD note VARCHAR; UPDATE raw.orders SET amount = 0")
    assert verified(shop, drifted=["every"])["some"]["verdict"] == "bit_exact"
    shop.sql("ALTER TABLE raw.orders ADD n INTEGER")
    assert "columns have changed" in why(verified(shop, drifted=["every", "some"])["some"])


def test_stored_views_macros_and_types(shop):
    shop.sql("""
        CREATE VIEW raw.big AS FROM raw.orders WHERE amount > 10;
        CREATE MACRO twice(x) AS x * 2;
        CREATE TYPE letter AS ENUM ('a', 'b');
    """)
    shop.model("viewed", "SELECT id FROM raw.big")
    shop.model("called", "SELECT twice(id) AS id FROM raw.orders")
    shop.model("typed", "SELECT customer::letter AS who FROM raw.orders")
    shop.run()
    models = verified(shop)
    assert {(m["verdict"], m["nondeterministic"]) for m in models.values()} == {
        ("bit_exact", False)
    }
    shop.sql("""
        CREATE OR REPLACE VIEW raw.big AS FROM raw.orders WHERE amount > 11;
        CREATE OR REPLACE MACRO twice(x) AS x + x;
        DROP TYPE letter CASCADE; CREATE TYPE letter AS ENUM ('b', 'a');
    """)
    for model in verified(shop, drifted=models).values():
        assert "its definition has changed" in why(model)


def test_a_stored_view_cannot_lead_back_to_productions_model(chain):
    chain.sql("CREATE VIEW raw.back AS FROM main.staged")
    chain.model("both", "SELECT id FROM staged UNION ALL SELECT id FROM raw.back")
    chain.run("--force-rebuild")
    assert "staged: it is read through a stored view" in why(verified(chain)["both"])


def test_files_and_seeds(shop, monkeypatch):
    shop.write("data/a.csv", "id\n1\n")
    shop.write("seeds/codes.csv", "code\nx\n")
    assert shop.command("seed").code == 0
    [seed] = [table for table in shop.tables() if table.endswith(".codes")]
    shop.model("loaded", "SELECT * FROM read_csv('data/*.csv')")
    shop.model("seeded", f"SELECT * FROM {seed}")
    shop.run()
    assert verdicts(verified(shop)) == {"loaded": "bit_exact", "seeded": "bit_exact"}
    extra = shop.write("data/b.csv", "id\n")
    assert "data/*.csv: it has changed" in why(verified(shop, drifted=["loaded"])["loaded"])
    extra.unlink()

    write = replayer.write
    monkeypatch.setattr(
        replayer, "write", lambda *given: (shop.write("data/a.csv", "id\n2\n"), write(*given))
    )
    answer = shop.command("replay", "latest", "--execute", "--verify", "--model", "loaded")
    assert "changed during the replay" in why(by_name(answer)["loaded"])


def test_namesakes_in_two_files_are_told_apart(shop):
    other = shop.root / "other.duckdb"
    with duckdb.connect(other) as connection:
        connection.execute("CREATE SCHEMA raw; CREATE TABLE raw.orders AS SELECT 9 AS id")
    shop.configure(CONTENT + '[adapter.attach]\nother = "other.duckdb"')
    shop.model("ours", "SELECT id FROM raw.orders")
    shop.model("both", "SELECT id FROM raw.orders EXCEPT SELECT id FROM other.raw.orders")
    shop.run()
    assert verdicts(verified(shop)) == {"ours": "bit_exact", "both": "bit_exact"}
    other.unlink()
    assert verified(shop, drifted=["both"])["ours"]["verdict"] == "bit_exact"
