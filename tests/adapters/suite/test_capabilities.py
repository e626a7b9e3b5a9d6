"""What a warehouse cannot do is refused by name, before anything is written."""

import pytest

from rocky_engine.adapters.capabilities import Capability


@pytest.mark.parametrize(
    ("strategy", "capability"),
    [
        ('type = "materialized_view"', Capability.MATERIALIZED_VIEWS),
        ('type = "dynamic_table"\ntarget_lag = "5 minutes"', Capability.DYNAMIC_TABLES),
        ('type = "content_addressed"\nstorage_prefix = "lake/m"', Capability.LOCAL_FILES),
    ],
)
def test_a_strategy_compiles_or_says_what_it_needs(site, strategy, capability):
    site.model("m", "SELECT id FROM raw.orders", f"[strategy]\n{strategy}")

    if site.can(capability):
        assert site.command("compile").code == 0
    else:
        message = site.refused("run")
        assert f"needs a warehouse that has {capability}, and {site.kind} does not" in message
        assert site.tables() == {"raw.orders"}
