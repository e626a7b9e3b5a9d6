"""The one way that values become keys."""

import json

from blake3 import blake3

_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode


def digest(*values: object) -> str:
    """BLAKE3 of the values as key-sorted JSON, in hex."""
    return blake3(_canonical(values).encode()).hexdigest()
