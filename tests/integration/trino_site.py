"""A project on the test cluster."""

import os
from contextlib import contextmanager
from functools import partial

from tests.adapters.suite.sites import Site
from tests.integration.trino_server import CATALOGS, running_cluster


class TrinoSite(Site):
    kind = "trino"
    timestamp = "TIMESTAMP(6)"

    def __init__(self, cluster, root):
        self.cluster = cluster
        worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
        self.catalog = CATALOGS[worker]
        for (schema,) in self.sql(f"SHOW SCHEMAS FROM {self.catalog}"):
            if schema != "information_schema":
                self.sql(f'DROP SCHEMA "{schema}" CASCADE')
        super().__init__(root)

    @property
    def adapter(self):
        return {"host": self.cluster.url, "username": "rocky", "database": self.catalog}

    def sql(self, statements):
        return self.cluster.sql(statements, self.catalog)

    def tables(self):
        names = "SELECT table_schema || '.' || table_name FROM information_schema.tables"
        return {name for (name,) in self.sql(f"{names} WHERE table_schema <> 'information_schema'")}


@contextmanager
def sites(folder):
    with running_cluster(folder) as cluster:
        yield partial(TrinoSite, cluster)
