"""Merges the options given in code with those of one run."""

from collections.abc import Mapping
from typing import Any

# Within each group the choices exclude each other, so a run's choice replaces the definition's.
_ALTERNATIVES = (
    ({"defer_to"}, {"defer_to_state", "defer_run_id"}),
    ({"partition"}, {"from_partition", "to_partition"}, {"missing"}),
)


def resolved(values: Mapping[str, Any]) -> dict[str, Any]:
    """Without what is unset, and with each `EnvVar` replaced by its value."""
    found = {}
    for name, value in values.items():
        if isinstance(value, Mapping):
            value = resolved(value)
        elif hasattr(value, "get_value"):  # the class behind EnvVar.int is not public
            value = value.get_value()
        if value is not None:
            found[name] = value
    return found


def merged(defined: Mapping[str, Any], of_run: Mapping[str, Any]) -> dict[str, Any]:
    kept, of_run = resolved(defined), resolved(of_run)
    for group in _ALTERNATIVES:
        for chosen in (names for names in group if any(map(of_run.get, names))):
            replaced = set().union(*group) - chosen
            kept = {name: value for name, value in kept.items() if name not in replaced}
    return kept | of_run | {"vars": kept.get("vars", {}) | of_run.get("vars", {})}
