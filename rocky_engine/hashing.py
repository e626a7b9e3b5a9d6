"""The one way that values become keys."""

import json

from blake3 import blake3


def digest(*values: object) -> str:
    """BLAKE3 of the values as key-sorted JSON, in hex."""
    return blake3(json.dumps(values, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
