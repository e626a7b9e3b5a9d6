"""A development target builds a few models against production's tables."""


def test_a_target_reads_what_production_recorded_and_leaves_it_alone(site):
    site.configure('[targets.dev]\nschema = "dev_{schema}"')
    site.model("staged", "SELECT id, amount FROM raw.orders", schema="staging")
    site.model("total", "SELECT sum(amount) AS total FROM staged", schema="marts")
    site.run()
    production = site.root / "production.db"
    assert site.command("state", "export", production).code == 0

    site.add_order((3, "c", 30, "2026-01-03 00:00:00"))
    site.model("total", "SELECT sum(staged.amount) * 2 AS total FROM staged")
    deferring = ["--defer", "--defer-to-state", production, "--select", "state:modified"]
    assert site.run("--target", "dev", *deferring).built == {"total"}

    assert site.rows("dev_marts.total") == [(60,)]
    assert site.rows("marts.total") == [(30,)]
    assert "dev_staging.staged" not in site.tables()
