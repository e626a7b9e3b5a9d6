"""What the cron schedule and the sensor share: the run that they request, and why they do not."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import dagster as dg

from rocky_dagster.drafts import without_steps_below_drafts
from rocky_dagster.errors import as_definition_error
from rocky_dagster.project import RockyProject
from rocky_dagster.translator import RockyTranslator
from rocky_engine import api

SCHEDULE_TAG = "rocky/schedule"
SOURCE_TAG = "rocky/schedule_source"
LOGICAL_TS_TAG = "rocky/logical_ts"
DEMAND_TAG = "rocky/demand_uid"


@dataclass(frozen=True)
class ScheduledPipeline:
    project: RockyProject
    rules: api.ScheduleRules
    models: Mapping[str, dg.AssetKey]

    @classmethod
    def of(
        cls,
        project: RockyProject,
        translator: RockyTranslator | None,
        *,
        needs_schedule: bool = True,
    ) -> "ScheduledPipeline":
        if project.target:
            raise dg.DagsterInvalidDefinitionError(
                f"{project!r} cannot be scheduled: only a production run counts as a pipeline's "
                "success, and these assets write to a development target"
            )
        with as_definition_error():
            rules = api.rules_of(project._deployed.pipeline, project._graph)
        if rules is None and not needs_schedule:
            rules = api.ScheduleRules(pipeline=project.pipeline)
        if rules is None or not project._graph.stored:
            raise dg.DagsterInvalidDefinitionError(
                f"pipeline '{project.pipeline}' has nothing to schedule; it needs models, and a "
                f"[pipeline.{project.pipeline}.schedule] in rocky.toml"
            )
        specs = project._specs(translator)
        return cls(project, rules, {name: specs.key(name) for name in specs.ours})

    @property
    def own_keys(self) -> frozenset[dg.AssetKey]:
        return frozenset(self.models.values())

    @property
    def poll_interval_seconds(self) -> int:
        return api.schedule_defaults(self.project._deployed.project).poll_interval_seconds

    @property
    def tag(self) -> dict[str, str]:
        """Marks its runs. One Dagster instance may serve several pipelines of the same name."""
        store = api.digest(str(self.project.state_path))[:8]
        return {SCHEDULE_TAG: f"{self.project.pipeline}-{store}"}

    @property
    def selection(self) -> dg.AssetSelection:
        """With the user's assets between two models, or the second would read a stale table."""
        own = dg.AssetSelection.assets(*self.own_keys)
        return (own.upstream() & own.downstream()).required_multi_asset_neighbors()

    @property
    def schedule(self) -> api.HostedSchedule:
        return api.HostedSchedule(self.rules, self.project._deployed.store_of)

    def answer(
        self,
        demand: api.Demand,
        context: dg.ScheduleEvaluationContext | dg.SensorEvaluationContext,
        *,
        going: Sequence[str] = (),
        demand_uid: str | None = None,
    ) -> dg.RunRequest | dg.SkipReason:
        """The run has no partition key, so the engine chooses each model's, as in `rocky run`.

        That is also what lets one run hold models of several grains.
        """
        due = demand.due
        if due is None or due.logical_ts is None:
            return dg.SkipReason(self._why_not(demand))
        if going:
            return dg.SkipReason(f"Run {going[0]} of {self.project.pipeline} has not ended.")
        tags = self.tag | {SOURCE_TAG: due.source.value, LOGICAL_TS_TAG: due.logical_ts.isoformat()}
        if self.rules.timeout_minutes:
            tags["dagster/max_runtime"] = str(self.rules.timeout_minutes * 60)
        if demand_uid:
            tags |= {DEMAND_TAG: demand_uid, "dagster/max_retries": "0"}  # it is attempted once
        elif self.rules.retries:
            # Every step, because a retry of only the rest would not be a run of the pipeline.
            tags["dagster/retry_strategy"] = "ALL_STEPS"
            tags["dagster/max_retries"] = str(self.rules.retries)
        keys = self._keys(context.repository_def)
        keys = without_steps_below_drafts(context, self.project, self.models, keys)
        return dg.RunRequest(demand_uid, asset_selection=keys, tags=tags)

    def _keys(self, repository: dg.RepositoryDefinition | None) -> list[dg.AssetKey]:
        if repository is None:
            return sorted(self.own_keys)
        graph = repository.asset_graph
        between = (graph.get(key) for key in self.selection.resolve(graph) - self.own_keys)
        # A partitioned asset of the user's could not tell which partition to build.
        runnable = (node for node in between if node.is_materializable and not node.is_partitioned)
        return sorted([*self.own_keys, *(node.key for node in runnable)])

    def _why_not(self, demand: api.Demand) -> str:
        name, first = self.project.pipeline, demand.findings[0]
        if first.reason is api.DemandReason.PAUSED:
            config = self.project._deployed.config_path
            flags = ["--config", str(config), "--state-path", str(self.project.state_path)]
            command = shlex.join(["rocky", *flags, "state", "schedule", "resume", name])
            return f"The schedule of {name} is paused. To resume it: {command}"
        if first.reason is api.DemandReason.DISABLED:
            return f"{name} is not run: {first.message} in rocky.toml."
        return " ".join(f"{finding.source}: {finding.message}." for finding in demand.findings)
