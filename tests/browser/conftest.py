from pathlib import Path

import pytest

from tests.browser.chromium import page_on
from tests.browser.server import dagster_dev


def pytest_addoption(parser):
    parser.addoption("--screenshots", type=Path, help="save the manual's pictures in this folder")


@pytest.fixture
def server(tmp_path):
    with dagster_dev(tmp_path) as server:
        yield server


@pytest.fixture
def page(server):
    with page_on(server.url) as page:
        yield page
