def test_a_folder_that_is_left_behind_is_named(shop):
    sidecar = '[strategy]\ntype = "content_addressed"\nstorage_prefix = "lake/{}"'
    shop.model("m", "SELECT id FROM raw.orders", sidecar.format("old"))
    assert "no longer updates" not in shop.run().stderr
    shop.write("models/m.toml", sidecar.format("new"))
    assert f"no longer updates the Delta table in {shop.root / 'lake/old'}" in shop.run().stderr
    assert shop.rows("m") == [(1,), (2,)]
