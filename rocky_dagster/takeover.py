"""Does the work of the project's steps that Dagster will not run, as far as it is sound.

Dagster gives up a whole step if one above it failed or left an input out, though most of its models
may not lie below that input. So each step that ends in such a run builds those whose own parents
are ready, and logs their events itself. Steps take turns at this, in the order of a note that each
puts in the run's log.
"""

import time
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

import dagster as dg

from rocky_dagster import context as dagster_run
from rocky_dagster import internals
from rocky_dagster.assets import GOVERNANCE_TAG, PROJECT_TAG, STAGE_TAG
from rocky_dagster.governance import governance_results
from rocky_dagster.project import RockyProject
from rocky_dagster.resource import RockyResource
from rocky_engine import api

Logged = dg.AssetMaterialization | dg.AssetCheckEvaluation

_NOTE = "rocky_step_ends"
# Longer than Dagster takes to start a step once its parent has ended.
_POLL_SECONDS = 2.0

_Event = dg.DagsterEventType
_BEGINS = {_Event.STEP_WORKER_STARTING, _Event.STEP_START, _Event.STEP_RESTARTED}
_ENDS = {_Event.STEP_SUCCESS, _Event.STEP_FAILURE, _Event.STEP_UP_FOR_RETRY}


def take_over(
    context: dg.AssetExecutionContext,
    project: RockyProject,
    rocky: RockyResource,
    *,
    has_failed: bool,
    is_whole: bool,
) -> Iterator[Logged]:
    """Call it as a step ends. `is_whole` says whether each of its assets has a result."""
    if internals.is_only_step(context) or not internals.has_plan(context.run):
        return
    if is_whole and not has_failed and not _Progress(context).has_trouble:
        return
    run = _Run(context)
    if not run.has_steps_to_lose:
        return
    about = "This step builds what Dagster would hold back without cause."
    context.log_event(dg.ExpectationResult(not has_failed, _NOTE, about))
    progress = run.wait_for_turn()
    for assets in run.ours_among(run.given_up(progress)):
        try:
            yield from _stand_in(context, project, rocky, assets, *run.ready(assets))
        except dg.Failure as failure:
            # Failing would hold back this step's own readers, so only a green run is worth it.
            if not progress.failed:
                raise
            context.log.error(str(failure.description))


class _Progress:
    """How far the steps of the run have come."""

    def __init__(self, context: dg.AssetExecutionContext) -> None:
        self.running: set[str] = set()
        self.failed: set[str] = set()
        self.done: set[str] = set()  # those that will give no more results of their own
        self.queue: list[str] = []  # the running ones that have left a note, first to last
        self.has_trouble = False
        kinds = {*_BEGINS, *_ENDS, _Event.STEP_EXPECTATION_RESULT}
        for event in internals.logged(context.instance, context.run.run_id, *kinds):
            self._add(str(event.step_key), event)

    def _add(self, step: str, event: dg.DagsterEvent) -> None:
        if event.event_type in _BEGINS:
            self.running.add(step)
            self.failed.discard(step)
            self.done.discard(step)
            return
        if event.event_type in _ENDS:
            self.running.discard(step)
            self.queue = [other for other in self.queue if other != step]
            has_failed = event.is_step_failure
            if event.event_type is _Event.STEP_UP_FOR_RETRY:
                return
        elif (note := internals.expectation_of(event)).label == _NOTE:
            self.queue.append(step)
            has_failed, self.has_trouble = not note.success, True
        else:
            return
        self.done.add(step)
        if has_failed:
            self.failed.add(step)
            self.has_trouble = True


class _Run:
    """The steps of the run, and what each of them reads."""

    def __init__(self, context: dg.AssetExecutionContext) -> None:
        self._context = context
        self._own = internals.step_name(context)
        self._assets = internals.assets_of_job(context)
        self._planned = self._with_event(_Event.ASSET_MATERIALIZATION_PLANNED)
        steps = internals.planned_inputs(context)
        self._parents = {step: {read.step for read in reads} for step, reads in steps.items()}
        self._inputs = {
            step: {read.asset: read.step for read in reads if read.asset in self._planned}
            for step, reads in steps.items()
        }
        self._defs: dict[str, dg.AssetsDefinition] = {}
        for assets in self._assets.assets_defs:
            is_op = assets.is_executable and isinstance(assets.node_def, dg.OpDefinition)
            tags = assets.op.tags if is_op else {}
            is_ours = tags.get(PROJECT_TAG) == context.op_def.tags[PROJECT_TAG]
            if is_ours and tags.keys() & {STAGE_TAG, GOVERNANCE_TAG}:
                self._defs[assets.op.name] = assets

    @property
    def has_steps_to_lose(self) -> bool:
        return any(self._parents.get(step) for step in self._defs if step != self._own)

    def wait_for_turn(self) -> _Progress:
        """Wait for the steps with an earlier note, and for the user's that the lost ones read."""
        while True:
            progress = _Progress(self._context)
            lost = self.given_up(progress) & self._defs.keys()
            needed = api.reachable(lost, self._parents) - self._defs.keys()
            if progress.queue[:1] == [self._own] and needed.isdisjoint(progress.running):
                return progress
            time.sleep(_POLL_SECONDS)

    def given_up(self, progress: _Progress) -> set[str]:
        built = self._with_event(_Event.ASSET_MATERIALIZATION)
        children = {
            step: [other for other, parents in self._parents.items() if step in parents]
            for step in self._parents
        }
        lacking = (
            step
            for step, inputs in self._inputs.items()
            if any(key not in built and maker in progress.done for key, maker in inputs.items())
        )
        below = (child for step in progress.failed for child in children.get(step, ()))
        # Dagster can be set to start a step as soon as its own inputs are there.
        return api.reachable([*lacking, *below], children) - progress.running - progress.done

    def ours_among(self, steps: Set[str]) -> list[dg.AssetsDefinition]:
        """Return the project's standard steps among these, parents first."""
        ours = sorted(steps & self._defs.keys())
        ours.sort(key=lambda step: len(api.reachable([step], self._parents)))
        return [self._defs[step] for step in ours]

    def ready(self, assets: dg.AssetsDefinition) -> tuple[set[dg.AssetKey], set[dg.AssetCheckKey]]:
        """Return the step's assets and checks that are still to do, and wait for nothing else."""
        context, graph = self._context, self._assets
        stops = {
            result.asset_check_key: not result.passed
            and result.severity is dg.AssetCheckSeverity.ERROR
            for result in internals.check_results_in(context.instance, context.run.run_id)
        }
        gates = {
            check.asset_key
            for other in graph.assets_defs
            for check in other.check_specs
            if check.blocking and stops.get(check.key, other is not assets)
        }
        unbuilt = self._planned - self._with_event(_Event.ASSET_MATERIALIZATION)
        waiting, keys = unbuilt | gates, set[dg.AssetKey]()
        for key in filter((assets.keys & unbuilt).__contains__, graph.toposorted_asset_keys):
            if waiting & graph.get(key).parent_keys <= keys | {key}:
                keys.add(key)
        unbuilt -= keys
        checks = (key for key in assets.check_keys if key not in stops)
        return keys, {key for key in checks if key.asset_key not in unbuilt}

    def _with_event(self, kind: dg.DagsterEventType) -> set[dg.AssetKey]:
        return dagster_run.assets_with_event(self._context.instance, self._context.run, kind)


class _StandIn(dg.AssetExecutionContext):
    """The running step's context, with a part of another step's assets in place of its own."""

    def __init__(
        self,
        real: dg.AssetExecutionContext,
        assets: dg.AssetsDefinition,
        keys: Set[dg.AssetKey],
        checks: Set[dg.AssetCheckKey],
    ) -> None:
        super().__init__(internals.op_context(real))
        self._assets, self._keys, self._checks = assets, keys, checks
        self._added: dict[tuple[object, str | None], Mapping[str, Any]] = {}

    @property
    def assets_def(self) -> dg.AssetsDefinition:
        return self._assets

    @property
    def op_def(self) -> dg.OpDefinition:
        return self._assets.op

    @property
    def selected_asset_keys(self) -> Set[dg.AssetKey]:
        return self._keys

    @property
    def selected_asset_check_keys(self) -> Set[dg.AssetCheckKey]:
        return self._checks

    @property
    def partition_keys(self) -> list[str]:
        defined = self._assets.partitions_def
        return internals.partitions_of_run(self, defined) if defined else []

    @property
    def partition_time_window(self) -> dg.TimeWindow:
        defined, keys = self._assets.partitions_def, self.partition_keys
        assert isinstance(defined, dg.TimeWindowPartitionsDefinition | dg.MultiPartitionsDefinition)
        first, last = (internals.window_of(defined, key) for key in (keys[0], keys[-1]))
        return dg.TimeWindow(first.start, last.end)

    def add_asset_metadata(
        self, metadata: Mapping[str, Any], asset_key: Any = None, partition_key: str | None = None
    ) -> None:
        earlier = self._added.get((asset_key, partition_key), {})
        self._added[asset_key, partition_key] = {**earlier, **metadata}

    def materializations(
        self, result: dg.MaterializeResult[None]
    ) -> Iterator[dg.AssetMaterialization]:
        """Yield the events that Dagster would make of a result."""
        assert result.asset_key and result.data_version
        spec, instance = self._assets.specs_by_key[result.asset_key], self.instance
        inputs = {}
        for parent in (dep.asset_key for dep in spec.deps):
            is_observed = internals.assets_of_job(self).get(parent).is_observable
            fetch = instance.fetch_observations if is_observed else instance.fetch_materializations
            inputs[parent] = next(iter(fetch(parent, limit=1).records), None)
        code = spec.code_version or self.run.run_id
        tags = internals.version_tags(code, result.data_version.value, inputs)
        partitions: Sequence[str | None] = self.partition_keys
        for partition in partitions or [None]:
            metadata = {**(result.metadata or {}), **self._added.get((spec.key, partition), {})}
            yield dg.AssetMaterialization(spec.key, None, metadata, partition, tags)


def _stand_in(
    real: dg.AssetExecutionContext,
    project: RockyProject,
    rocky: RockyResource,
    assets: dg.AssetsDefinition,
    keys: Set[dg.AssetKey],
    checks: Set[dg.AssetCheckKey],
) -> Iterator[Logged]:
    if not (keys or checks):
        return
    real.log.info(
        f"Dagster will not run the step {assets.op.name}, so this one takes over its {len(keys)} "
        f"assets and {len(checks)} checks whose parents are ready."
    )
    context = _StandIn(real, assets, keys, checks)
    specs = {spec.key: spec for spec in assets.check_specs if spec.key in checks}
    for result in (
        governance_results(internals.op_context(real), project, rocky, specs.values())
        if GOVERNANCE_TAG in assets.op.tags
        else rocky.run(context)
    ):
        if isinstance(result, dg.AssetCheckResult):
            assert result.asset_key and result.check_name
            spec = specs[dg.AssetCheckKey(result.asset_key, result.check_name)]
            evaluation = dg.AssetCheckEvaluation(
                spec.asset_key,
                spec.name,
                result.passed,
                result.metadata,
                severity=result.severity,
                description=result.description,
                blocking=spec.blocking,
            )
            if result.passed:
                yield evaluation
            else:
                real.log_event(evaluation)  # one that is yielded may fail this step
        else:
            yield from context.materializations(result)
