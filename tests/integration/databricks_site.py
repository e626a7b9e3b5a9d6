"""A project on the stand-in for Databricks, for the whole adapter suite."""

from tests.adapters.cloud.databricks import DatabricksSite
from tests.adapters.cloud.sites import sites_of


def sites(folder):
    return sites_of(DatabricksSite)
