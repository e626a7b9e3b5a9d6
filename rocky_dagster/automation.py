"""When Dagster's daemon should build an asset by itself."""

from typing import Any

import dagster as dg


def eager_on_change() -> dg.AutomationCondition[Any]:
    """Like `AutomationCondition.eager()`, but a parent's skip requests nothing.

    Example::

        @dg.asset(deps=[report], automation_condition=eager_on_change())
        def forecast(): ...
    """
    when = dg.AutomationCondition
    parent_changed = when.any_deps_match(when.data_version_changed()).with_label("any_deps_changed")
    return when.eager().replace("any_deps_updated", parent_changed).with_label("eager_on_change")
