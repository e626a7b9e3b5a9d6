"""A setting or file that the engine does not act on.

One that guards data, says where it goes, or matches nothing stops every command that would build
or change a table. Only a tuning setting, which changes no result, is ignored with a warning.
Neither keeps the project from loading, so its history and its graph can still be read.
"""

from rocky_engine.errors import ProjectError


class Unused(ProjectError):
    """A warning, unless it is an `UnmetGuard`."""

    def at(self, key: str) -> "Unused":
        self.key = key
        return self


class UnmetGuard(Unused):
    """Going ahead would let the user count on something that does not happen."""


def asks_for_nothing(value: object) -> bool:
    """Whether a setting, as it is written, is switched off or empty."""
    if isinstance(value, dict):
        # A table's `version` is that of its format, and is no rule.
        rules = (rule for key, rule in value.items() if key != "version")
        return value.get("enabled") is False or all(map(asks_for_nothing, rules))
    if isinstance(value, list):
        return all(map(asks_for_nothing, value))
    return value is False or value == ""
