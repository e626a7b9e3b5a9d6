"""The order in which models start, and graphs of unusual shape."""

from tests.harness import EPHEMERAL, VIEW


def test_the_longest_path_goes_first(shop):
    shop.model("a_alone", "SELECT 1 AS n")
    shop.model("b_first", "SELECT 1 AS n")
    shop.model("c_second", "FROM b_first")
    stderr = shop.run("--parallel", "1").stderr
    assert stderr.index("built b_first") < stderr.index("built a_alone")


def test_a_long_chain_through_views_and_ephemeral_models_builds_and_skips(shop):
    shop.configure('[run]\nskip_unchanged = true\nskip_evidence = "content"')
    shop.model("m0", "SELECT 0 AS n")
    for number in range(1, 121):
        strategy = {1: EPHEMERAL, 2: VIEW}.get(number % 10)
        shop.model(f"m{number}", f"SELECT n + 1 AS n FROM m{number - 1}", strategy)
    shop.run()
    assert shop.rows("m120") == [(120,)]
    assert shop.run().built == set()
