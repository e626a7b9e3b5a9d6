"""A seed has the same values and kinds of type on every warehouse."""

from datetime import date, datetime

CSV = """code,name,count,is_open,since,seen_at
007,"it's ""é"" \\",1,true,2026-01-02,2026-01-02 03:04:05.123456
008,,,false,,
"""


def test_a_seed_is_loaded_once_and_its_readers_follow_it(site):
    site.configure("[run]\nskip_unchanged = true")
    site.write("seeds/shops.csv", CSV)
    site.write("seeds/shops.toml", '[column_types]\nsince = "DATE"')
    site.model("counted", "SELECT count(*) AS n FROM seeds.shops")

    assert site.command("seed").json["tables_loaded"] == 1
    assert site.rows("seeds.shops") == [
        ("007", 'it\'s "é" \\', 1, True, date(2026, 1, 2), datetime(2026, 1, 2, 3, 4, 5, 123456)),
        ("008", None, None, False, None, None),
    ]
    site.run()
    assert site.command("seed").json.get("tables_skipped", 0) == site.shows_hand_edits
    assert site.run().skipped == ({"shops", "counted"} if site.shows_hand_edits else set())

    site.write("seeds/shops.csv", CSV + "009,c,3,true,,\n")
    assert site.run().built == {"shops", "counted"}
    assert site.rows(f"{site.schema}.counted") == [(3,)]
    assert site.tables() == {"raw.orders", "seeds.shops", f"{site.schema}.counted"}
