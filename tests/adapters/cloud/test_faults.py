"""Signing in, and what a run makes of a connection that fails."""

import re
import sys
from importlib.metadata import distribution
from unittest import mock

import pytest

from rocky_engine.loaders.project import load_project
from tests.adapters.cloud.sites import SECRET


def only(kind):
    return pytest.mark.parametrize("site", [kind], indirect=True)


def fail_on(text, error):
    def fault(sql):
        if text in sql:
            raise error

    return fault


def open_session(site):
    pipeline = load_project(site.root).pipeline(None, None)
    with pipeline.adapter.open([], print) as warehouse, warehouse.session():
        return site.connect.call_args.kwargs


def test_a_refused_login_is_named_without_its_secret(site):
    site.model("m", "SELECT 1 AS id")
    site.server.before = fail_on("", site.refusal())
    answer = site.command("run")
    assert answer.code == 1
    assert "refused the login" in answer.stderr
    assert SECRET not in answer.stdout + answer.stderr


@pytest.mark.parametrize("outcome", ["succeeded", "unknown"])
def test_a_write_that_loses_its_connection_is_checked_and_not_repeated(site, outcome):
    site.model("m", "SELECT id FROM raw.orders")
    site.outcome, site.server.after = outcome, fail_on("rocky build=", site.lost())
    answer = site.command("run")

    assert len(site.sent("CREATE TABLE")) == len(site.cancelled) == 1
    assert answer.code == (outcome == "unknown")
    assert ("wrote is unknown" in answer.stderr) == (outcome == "unknown")
    assert SECRET not in answer.stdout + answer.stderr


def test_an_interrupt_cancels_the_statement_on_the_server(site):
    pipeline = load_project(site.root).pipeline(None, None)
    with pipeline.adapter.open([], print) as warehouse, warehouse.session() as session:
        site.server.before = lambda sql: warehouse.interrupt()
        session.execute("SELECT 1")
    assert len(site.cancelled) == 1


@only("databricks")
def test_a_service_principal_signs_in_through_the_sdk(site, monkeypatch):
    """The SDK takes seconds to import, so the names of its settings are read from its source."""
    source = distribution("databricks-sdk").locate_file("databricks/sdk/config.py").read_text()
    sdk = mock.Mock()
    monkeypatch.setitem(sys.modules, "databricks.sdk", sdk)
    site.configure(token="", client_id="id", client_secret=SECRET)
    provider, config = open_session(site)["credentials_provider"], sdk.core.Config
    assert provider() is config.return_value.authenticate
    assert "def authenticate(self)" in source
    assert config.call_args.kwargs.keys() <= set(re.findall(r"(\w+): .* = ConfigAttr", source))
    assert config.call_args.kwargs["auth_type"] == "oauth-m2m"


@only("snowflake")
@pytest.mark.parametrize(
    ("keys", "authenticator"),
    [
        ({"pat": SECRET}, "PROGRAMMATIC_ACCESS_TOKEN"),
        ({"oauth_token": SECRET}, "OAUTH"),
        ({"username": "u", "private_key_path": "key.p8"}, "SNOWFLAKE_JWT"),
        ({"username": "u", "password": SECRET}, None),
    ],
)
def test_each_way_into_snowflake(site, keys, authenticator):
    site.configure(**{"pat": ""} | keys)
    assert open_session(site).get("authenticator") == authenticator


@only("snowflake")
def test_no_secret_goes_to_an_unencrypted_host(site):
    site.model("m", "SELECT 1 AS id")
    site.configure(host="http://snowflake.invalid")
    assert "is not encrypted" in site.command("run").stderr
    site.connect.assert_not_called()


@only("bigquery")
@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("", "nothing to sign in with"),
        ("absent", "cannot read"),
        ("rocky.toml", "not the key file"),
    ],
)
def test_bigquery_never_falls_back_on_the_machines_identity(site, key, message):
    site.model("m", "SELECT 1 AS id")
    path = key and str(site.root / key)
    with mock.patch.dict("os.environ", BIGQUERY_TOKEN="", GOOGLE_APPLICATION_CREDENTIALS=path):
        assert message in site.command("run").stderr
    site.connect.assert_not_called()
