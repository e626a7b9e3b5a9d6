"""A project on a stand-in, behind a mock that has the installed driver's signatures."""

import inspect
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from functools import cache
from types import SimpleNamespace

import sqlglot

from tests.adapters.cloud.standin import CATALOG
from tests.adapters.suite.sites import Site

SECRET = "s3cr3t-value"


class CloudSite(Site):
    catalog = CATALOG

    def __init__(self, root, stack):
        self.server = self.new_server()
        self.plug_in(stack)
        super().__init__(root)

    def sql(self, statements):
        quoted = statements.replace("`", '"').replace(" default.", ' "default".')
        tree = sqlglot.parse_one(quoted, read="duckdb")
        _, rows = self.server.apply(tree, "duckdb") or ([], [])
        return [tuple(map(naive, row)) for row in rows]

    def tables(self):
        return {".".join(key) for key in self.server.entries}

    def sent(self, text):
        return [sql for sql in self.server.statements if text in sql]


def signed(kind, **methods):
    """An instance whose methods take only what the driver's do. Autospec is too slow."""

    def checked(name):
        def call(*arguments, **keywords):
            _signature(kind, name).bind(None, *arguments, **keywords)
            return methods[name](*arguments, **keywords)

        return call

    return SimpleNamespace(**{name: checked(name) for name in methods})


@cache
def _signature(kind, name):
    return inspect.signature(getattr(kind, name))


def naive(value):
    is_zoned = isinstance(value, datetime) and value.tzinfo
    return value.astimezone(UTC).replace(tzinfo=None) if is_zoned else value


@contextmanager
def sites_of(kind):
    with ExitStack() as stack:

        def new(root):
            stack.close()  # the mocks of the site before
            return kind(root, stack)

        yield new
