"""BigQuery's jobs: which failures are retried, and what is paid for."""

import pytest
from google.api_core import exceptions

from tests.adapters.cloud.bigquery import BYTES_PER_STATEMENT

pytestmark = pytest.mark.parametrize("site", ["bigquery"], indirect=True)


# Asking for a failed job's results gives 400. The client makes a 500 of the job's own error.
@pytest.mark.parametrize("status", [400, 500])
@pytest.mark.parametrize("reason", ["jobBackendError", "jobInternalError"])
def test_a_job_that_the_service_failed_is_run_again(site, reason, status):
    failures = [exceptions.from_http_status(status, "sorry", errors=[{"reason": reason}])]

    def fail_once(sql):
        if "rocky build=" in sql and failures:
            raise failures.pop()

    site.configure("[resilience]\ninitial_backoff_ms = 0")
    site.model("m", "SELECT id FROM raw.orders")
    site.outcome, site.server.before = "failed", fail_once
    site.run()
    assert not failures and site.rows("main.m") == [(1,), (2,)]


def test_the_price_is_for_each_tib_billed(site):
    site.model("m", "SELECT id FROM raw.orders")
    site.run()
    cost = site.command("cost", "latest").json
    assert cost["total_bytes_scanned"] >= BYTES_PER_STATEMENT
    assert cost["total_cost_usd"] / cost["total_bytes_scanned"] * 2**40 == pytest.approx(6.25)
