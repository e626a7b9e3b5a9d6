"""What the runs for one change of the sources have built, and when to try the rest again."""

from collections.abc import Iterable, Set
from dataclasses import dataclass, field

import dagster as dg

from rocky_dagster import internals
from rocky_dagster.context import assets_with_event
from rocky_dagster.drafts import LeftOut, left_out_of
from rocky_dagster.internals import AssetGraph

_LONGEST_WAIT_SECONDS = 3600


@dataclass
class Setback:
    """The runs that have not built an asset, since the last that did."""

    run: dg.DagsterRun  # the newest
    ended_at: float
    count: int = 0

    def retry_at(self, interval: int) -> float:
        """The next tick tries again, and each further failure doubles the time between tries."""
        doubled = max(interval, 1) * (2.0 ** min(self.count - 1, 20) - 1)
        return self.ended_at + min(doubled, _LONGEST_WAIT_SECONDS)


@dataclass
class Attempts:
    """The newest word on each asset."""

    built: set[dg.AssetKey] = field(default_factory=set)
    failed: dict[dg.AssetKey, Setback] = field(default_factory=dict)
    left_out: dict[dg.AssetKey, LeftOut] = field(default_factory=dict)


def attempts_in(
    instance: dg.DagsterInstance,
    assets: AssetGraph,
    records: Iterable[dg.RunRecord],
    every: Set[dg.AssetKey],
) -> Attempts:
    """`records` are of finished runs, newest first. One that selects nothing has `every` asset."""
    found, settled = Attempts(), set[dg.AssetKey]()
    for record in records:
        run = record.dagster_run
        keys = set(run.asset_selection or every) - settled
        left_out = {a.key: a for a in left_out_of(instance, run)} if run.is_success else {}
        if not run.is_success:
            # What a later run failed on is not built, whatever this one did.
            unknown = keys - found.failed.keys()
            built = unknown and unknown & _completed(instance, assets, run)
            for key in keys - built:
                ended_at = record.end_time or record.update_timestamp.timestamp()
                found.failed.setdefault(key, Setback(run, ended_at)).count += 1
        elif left_out or run.step_keys_to_execute:
            # Dagster skips the steps that read a draft, and a re-execution may have only some.
            built = keys & _completed(instance, assets, run)
        else:
            built = keys
        found.built |= built - found.failed.keys()
        found.left_out |= {k: left_out[k] for k in left_out.keys() - settled - found.failed.keys()}
        settled |= built | left_out.keys()
    return found


def _completed(
    instance: dg.DagsterInstance, assets: AssetGraph, run: dg.DagsterRun
) -> set[dg.AssetKey]:
    """Return the assets that a run materialized, and that passed all their blocking checks.

    A later run of only what lies below one of the others would get past its check.
    """
    made = assets_with_event(instance, run, dg.DagsterEventType.ASSET_MATERIALIZATION)
    passed = {
        result.asset_check_key
        for result in internals.check_results_in(instance, run.run_id)
        if result.passed or result.severity is dg.AssetCheckSeverity.WARN
    }
    unmet = () if run.is_success else assets.asset_check_keys - passed
    return made - {check.asset_key for check in unmet if assets.get_check_spec(check).blocking}
