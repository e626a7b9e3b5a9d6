"""Passes a store's password to a child in its environment, which `ps` does not show."""

import json
import os
from dataclasses import replace

from rocky_engine.state.address import PostgresUrl, StoreAddress

_VARIABLE = "ROCKY_INTERNAL_STORE_SECRETS"


def secrets_for_child(store: StoreAddress) -> dict[str, str]:
    return {_VARIABLE: json.dumps(store.secrets)} if isinstance(store, PostgresUrl) else {}


def with_parents_secrets(store: StoreAddress | None) -> StoreAddress | None:
    handed = os.environ.pop(_VARIABLE, None)
    if handed and isinstance(store, PostgresUrl):
        return replace(store, secrets=tuple((name, value) for name, value in json.loads(handed)))
    return store
