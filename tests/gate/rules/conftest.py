import pytest


@pytest.fixture
def gated(shop):
    """The gate on, with watermark evidence and its strict settings."""
    shop.configure('[run]\nskip_unchanged = true\nskip_evidence = "watermark"')
    return shop


@pytest.fixture
def counting(shop):
    """The gate on, trusting row counts, so that any plain model can skip."""
    shop.configure("[run]\nskip_unchanged = true\nskip_rowcount_fallback = true")
    return shop


@pytest.fixture
def content(shop):
    shop.configure("[run]\nskip_unchanged = true")
    return shop


@pytest.fixture(params=["counting", "content"])
def either(request):
    """For what holds under both policies."""
    return request.getfixturevalue(request.param)
