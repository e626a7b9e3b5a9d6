"""A dry run of dbt: each node is rendered and judged, and none is run."""

from collections.abc import Callable
from threading import Lock

from rocky_engine.features.dbt.judging import judge
from rocky_engine.features.dbt.knowledge import Knowledge
from rocky_engine.features.dbt.logic import above_kept_rows, foresee
from rocky_engine.features.dbt.supervising import render
from rocky_engine.features.dbt.watchers import Statements, refuse_write
from rocky_engine.gate.verdict import Verdict
from rocky_engine.loaders.dbt.internals import Build, Report, Step, Watcher
from rocky_engine.loaders.dbt.nodes import DbtNode
from rocky_engine.loaders.dbt.profiles import without_secrets
from rocky_engine.model.config import Evidence
from rocky_engine.run.execute.prediction import Prediction, effect_of_build
from rocky_engine.sql.names import TableName
from rocky_engine.state.records import Cause, Decision, Reason


class DryRunSupervisor:
    def __init__(self, build: Build, learn: Callable[[], Knowledge]) -> None:
        self._build, self._learn = build, learn
        self._unbuilt: dict[TableName, Cause] = {}
        self._lock = Lock()
        self.predictions: dict[str, Prediction] = {}
        self.rendered: dict[str, str] = {}

    def started(self) -> None:
        self._run = self._learn().first
        self._dialect = self._run.plan.graph.manifest.adapter.dialect
        self._above_kept_rows = above_kept_rows(self._run.plan.graph)

    def render(self, step: Step) -> None:
        if node := self._build.project.by_id.get(step.id):
            with self._lock:
                verdict = self._verdict(step, node)
                self.predictions[node.name] = Prediction(verdict)
                if verdict.decision is not Decision.SKIP:
                    self._unbuilt[node.table] = effect_of_build(node.name, Evidence.CONTENT)

    def _verdict(self, step: Step, node: DbtNode) -> Verdict:
        run = self._run
        watcher = Statements(self._dialect, refuse_write)
        try:
            rendering = render(step, watcher, run.plan.policy.enabled)
        except Exception as error:
            # It may need a table that this run would build first. If not, the run reports it.
            why = "its Jinja writes to the warehouse" if watcher.has_written else str(error)
            message = " ".join(without_secrets(why, self._build.secrets).split())
            cause = Cause(
                reason=Reason.NOT_ELIGIBLE, message=f"a dry run cannot render it: {message}"
            )
            return Verdict(Decision.BUILD, (cause,))
        self.rendered[step.id] = next(iter(rendering.code), "")
        if node.name in self._above_kept_rows:
            foresee(run, self._build, node, rendering)
        with run.warehouse.session() as session:
            verdict = judge(run, session, self._build, node, rendering, self._unbuilt).verdict
        # That its parents do not exist either would be no help.
        return verdict if node.table in run.relations else never_built()

    def run(self, step: Step) -> None:
        step.skip("dry run")

    def report(self, report: Report) -> None:
        """Nothing is recorded."""

    def cancel(self) -> None:
        self._run.warehouse.interrupt()

    def ending(self) -> Watcher:
        return Statements(self._dialect, refuse_write)


def never_built() -> Verdict:
    cause = Cause(reason=Reason.NEVER_BUILT, message="its table does not exist")
    return Verdict(Decision.BUILD, (cause,))
