"""A project on the stand-in for BigQuery, for the whole adapter suite."""

from tests.adapters.cloud.bigquery import BigQuerySite
from tests.adapters.cloud.sites import sites_of


def sites(folder):
    return sites_of(BigQuerySite)
