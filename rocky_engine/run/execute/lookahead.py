"""Finds the checks that a build would break, though they cannot be evaluated on its table alone.

There are two kinds. A view shows its parent's new rows the moment that they are published. And a
model's own check may read a model that is built after it. In both cases the other models' next
builds are staged over the draft, and the checks read those stages.
"""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from threading import Lock

from rocky_engine.adapters.capabilities import Capability
from rocky_engine.adapters.interface import Session
from rocky_engine.checks.evaluation import Drafts, Results, is_blocking, is_usable, unevaluated
from rocky_engine.errors import BuildError, RockyError, WarehouseError
from rocky_engine.model.graph import Check, reachable
from rocky_engine.model.render import Renderer
from rocky_engine.run.execute.checker import Checker
from rocky_engine.run.execute.jobs import job_for
from rocky_engine.run.plan.context import RunContext
from rocky_engine.sql.names import TableName
from rocky_engine.state.records import CheckResult
from rocky_engine.strategies.build import rehearsed

# A query that is rendered for this table names everything in full, so any schema can hold it.
_NOWHERE = TableName("", "", "")


class DraftLost(Exception):
    """A view's error may have ended the transaction. The build must start again to avoid it."""


@dataclass
class _Stages:
    """The models whose next build is staged for some checks."""

    models: list[str] = field(default_factory=list)  # parents first
    unstaged: list[str] = field(default_factory=list)  # read as they are, though they may change
    hidden: list[str] = field(default_factory=list)  # the same, through a user's view or macro

    @property
    def is_final(self) -> bool:
        """Whether the checks read what they will read when the run is over."""
        return not (self.unstaged or self.hidden)


@dataclass
class _Progress:
    """What is known during one model's build."""

    pending: set[str]  # the models that may still have to catch up with it
    failed: set[str]
    excused: set[tuple[str, str]] = field(default_factory=set)  # views' checks that raise anyway
    mismatched: set[str] = field(default_factory=set)  # views that fail until all parents are new
    left_behind: set[str] = field(default_factory=set)  # read as they are by a check that failed


class Lookahead:
    def __init__(self, run: RunContext, checker: Checker) -> None:
        self._run = run
        self._checker = checker
        self._plan = run.plan
        self._graph = run.plan.graph
        self._selected = set(run.plan.selected)
        self._views_over: dict[str, list[str]] = {}
        self._locks: dict[str, Lock] = {}
        for view in filter(self._is_checked_view, self._graph.stored):
            views = self._views_behind(view)
            shown = set(self._graph.behind(view))
            with suppress(WarehouseError):  # the sources of an unselected view may be out of reach
                shown |= self._models_of(self._read_indirectly([*views]))
            self._locks[view] = Lock()
            for parent in (shown - views) | (self._edited(views) - {view}):
                self._views_over.setdefault(parent, []).append(view)
        self._progress: dict[str, _Progress] = {}
        self._has_failed: dict[str, bool] = {}  # of the models whose step is over
        # The results that a view's own step need not evaluate again.
        self.passed: dict[str, Results] = {}

    def concerns(self, name: str) -> bool:
        """Return whether a build of this model can break a check that reads another model."""
        return name in self._views_over or bool(self._late(name))

    @contextmanager
    def building(self, name: str) -> Iterator[None]:
        """Enclose a build. A view's parents build one at a time, to see each other's new rows."""
        with ExitStack() as locks:
            for view in self._views_over.get(name, ()):
                locks.enter_context(self._locks[view])
            if self.concerns(name):
                over = self._has_failed.copy()
                failed = {model for model in over if over[model]}
                self._progress[name] = _Progress(self._pending(name) - over.keys(), failed)
            yield

    def finish(self, name: str, *, failed: bool) -> None:
        self._has_failed[name] = failed

    def left_behind(self, name: str) -> list[str]:
        """Return the unselected models, ancestors aside, whose old rows a failed check read."""
        read = self._progress[name].left_behind if name in self._progress else set()
        return sorted(read - self._selected - reachable([name], self._graph.parents))

    def failures(self, session: Session, name: str, draft: TableName) -> dict[str, Results]:
        """Return, by model, the checks that publishing this draft of `name` would break."""
        if late := self._late(name):
            stages = self._stages(name, draft, late, self._selected)
            results = self._evaluate(session, name, draft, late, stages)
            if failed := tuple(result for result in results if result.blocks):
                self._progress[name].left_behind.update(stages.unstaged)
                return {name: failed}
        found: dict[str, Results] = {}
        passed: dict[str, Results] = {}
        for view in self._views_over.get(name, ()):
            if failed := self._on_view(session, name, draft, view, passed):
                found[view] = failed
            if any(result.error for result in failed):
                break  # it may have ended the transaction
        if not found:
            self.passed |= passed
        return found

    def _on_view(
        self, session: Session, name: str, draft: TableName, view: str, passed: dict[str, Results]
    ) -> Results:
        """Return the checks of one view that the draft breaks, and add a full pass to `passed`."""
        progress, views = self._progress[name], self._views_behind(view)
        blocking = filter(is_blocking, self._graph.models[view].checks)
        checks = [check for check in blocking if (view, check.name) not in progress.excused]
        if not checks:
            return ()
        stages = self._stages(name, draft, checks, views)
        if view not in progress.mismatched:
            results = self._evaluate(session, name, draft, checks, stages)
            if all(result.passed for result in results):
                if stages.is_final and views <= self._selected:
                    passed[view] = results
                return ()
            if stages.unstaged and not is_usable(session):
                progress.mismatched.add(view)
                raise DraftLost
        if stages.unstaged:
            # The view's other parents may be about to catch up.
            stages = self._stages(name, draft, checks, views | progress.pending)
            results = self._evaluate(session, name, draft, checks, stages)
        failed = {result.name: result for result in results if result.blocks}
        checks = [check for check in checks if check.name in failed]
        if broken := self._due_to(session, name, views, checks, failed) if failed else ():
            progress.left_behind.update(stages.unstaged, set(self._graph.behind(view)) - views)
            return broken
        errors = {(view, result.name) for result in failed.values() if result.error}
        if errors and session.can(Capability.TRANSACTIONS):
            progress.excused |= errors
            raise DraftLost
        return ()

    def _due_to(
        self,
        session: Session,
        name: str,
        views: set[str],
        checks: list[Check],
        failed: dict[str, CheckResult],
    ) -> Results:
        """Return the failures of a view that holding this build back avoids, or lessens."""
        # The build's transaction hides the published table, so another session must read it.
        # On a server nothing is hidden, and only the build's session can stage.
        other = (
            self._run.warehouse.session()
            if session.can(Capability.TRANSACTIONS)
            else nullcontext(session)
        )
        with other as reader:
            if not self._edited(views) - {name}:
                without = (self._checker.evaluate(reader, check) for check in checks)
                return tuple(failed[r.name] for r in without if _is_worse(failed[r.name], r))
            # An edit may be what fails, so the new SQL is tried over the published table.
            table = self._plan.destination.tables[name]
            stages = self._stages(name, table, checks, views)
            stages.hidden.clear()
            tried = self._evaluate(reader, name, table, checks, stages)
        # If the new SQL runs only over the new rows, those may still be what fails the check.
        return tuple(
            failed[r.name] for r in tried if r.passed or (r.error and not failed[r.name].error)
        )

    def _evaluate(
        self, session: Session, name: str, draft: TableName, checks: list[Check], stages: _Stages
    ) -> Results:
        """Return the checks' results over the draft and the stages."""
        if name in stages.hidden:
            return unevaluated(
                checks,
                f"it reads {name} through a view or macro that is no model, and so cannot see a "
                'build before it is published; make that view a model, or set severity = "warning"',
            )
        drafts, results, model = {name: draft}, Results(), name
        try:
            with ExitStack() as stack:
                for model in stages.models:
                    drafts[model] = stack.enter_context(self._staged(session, model, drafts))
                    if not self._graph.models[model].spec.is_view:
                        self._require_publishable(session, model, drafts)
                results = self._checker.on_draft(session, checks, drafts)
        except RockyError as error:
            # After a check's error, an aborted transaction cannot drop the stages.
            if not any(result.error for result in results):
                return unevaluated(checks, f"the next build of {model} fails: {error.message}")
        return results

    def _staged(
        self, session: Session, model: str, drafts: Drafts
    ) -> AbstractContextManager[TableName]:
        def locate(parent: str) -> TableName:
            if table := drafts.get(parent) or self._plan.locate(parent):
                return table
            raise BuildError(f"production has no table for {parent}")

        spec, query = self._graph.models[model].spec, Renderer(self._graph, locate).sql
        if self._needs_rehearsal(model):
            job = job_for(self._run, model, query(model, _NOWHERE))
            return rehearsed(session, job, spec.strategy, self._run.writes[model].stamp)
        table = self._plan.destination.tables[model]
        return session.staged(query(model, _NOWHERE), is_view=spec.is_view, rows_of=table)

    def _require_publishable(self, session: Session, model: str, drafts: Drafts) -> None:
        """Raise if a stage fails its own checks, since its rows would then never be published."""
        own = [
            check
            for check in self._graph.models[model].checks
            if is_blocking(check) and set(check.relations) == {model}
        ]
        for result in self._checker.on_draft(session, own, drafts):
            if result.blocks:
                raise BuildError(f"check {result.name}: {result.detail}")

    def _needs_rehearsal(self, model: str) -> bool:
        """Return whether its strategy must run to show its next rows, as its SQL alone cannot."""
        spec = self._graph.models[model].spec
        return spec.strategy.keeps_rows or spec.seed is not None

    def _stages(
        self, name: str, draft: TableName, checks: list[Check], wanted: Collection[str]
    ) -> _Stages:
        """Return the models to stage for some checks.

        Those are the `wanted` models that the checks reach, and the views that show new rows.
        """
        stages, progress, seen = _Stages(), self._progress[name], {name}

        def will_be_built(model: str) -> bool:
            if model not in self._selected:
                return model in self._plan.options.other_steps and not self._needs_rehearsal(model)
            return progress.failed.isdisjoint(reachable([model], self._run.waits_for))

        def visit(model: str) -> None:
            seen.add(model)
            is_pending = model in progress.pending
            if self._graph.models[model].spec.is_view:
                is_staged = is_pending or model in wanted
            else:
                is_staged = is_pending and model in wanted and will_be_built(model)
            if is_staged:
                for parent in self._models_read(model):
                    if parent not in seen:
                        visit(parent)
                stages.models.append(model)
            elif is_pending and (model not in self._selected or will_be_built(model)):
                stages.unstaged.append(model)

        for relation in (read for check in checks for read in check.relations):
            if isinstance(relation, str) and relation not in seen:
                visit(relation)
        # A stored view or a macro names a table itself, and so reads neither stage nor draft.
        changed = progress.pending | (
            {name} if draft != self._plan.destination.tables[name] else set()
        )
        stages.hidden = [*changed & self._models_of(self._read_indirectly(stages.models))]
        return stages

    def _pending(self, name: str) -> set[str]:
        """Return the models that are not built before this one, and so may still change."""
        done = reachable([name], self._run.waits_for) | reachable([name], self._graph.parents)
        below = reachable([name], self._graph.children)
        return ((self._selected | below) & self._plan.destination.tables.keys()) - done

    def _models_of(self, tables: set[TableName]) -> set[str]:
        return {self._plan.writes[table] for table in tables if table in self._plan.writes}

    def _read_indirectly(self, staged: list[str]) -> set[TableName]:
        """Return the tables that these models read through a stored view or a macro.

        The view of an unselected model does not count if it is staged as well.
        """
        inputs, resolver = self._run.inputs, self._run.resolver
        found = (inputs.get(model) or resolver.inputs(model) for model in staged)
        replaced = (m for model in staged if model not in inputs for m in self._models_read(model))
        return {table for model_inputs in found for table in model_inputs.indirect} - {
            self._plan.locate(model) for model in replaced
        }

    def _late(self, name: str) -> list[Check]:
        return [*filter(is_blocking, self._run.late_checks(name))]

    def _models_read(self, name: str) -> list[str]:
        return [read for read in self._graph.reads(name) if isinstance(read, str)]

    def _views_behind(self, view: str) -> set[str]:
        return {name for name in self._graph.behind(view) if self._graph.models[name].spec.is_view}

    def _is_checked_view(self, name: str) -> bool:
        """Return whether it is a view with blocking checks, and exists where this run writes."""
        model = self._graph.models[name]
        if not (model.spec.is_view and any(map(is_blocking, model.checks))):
            return False
        tables = self._plan.destination.tables
        relation = self._run.catalog.relations.get(tables[name])
        is_here = all(self._plan.locate(view) == tables[view] for view in self._views_behind(name))
        return is_here and relation is not None and relation.kind != "table"

    def _edited(self, views: set[str]) -> set[str]:
        return {view for view in views if not self._is_published_as_written(view)}

    def _is_published_as_written(self, view: str) -> bool:
        table = self._plan.destination.tables[view]
        relation = self._run.catalog.relations.get(table)
        logic = self._graph.models[view].logic_key(table, self._run.warehouse.dialect)
        return bool(relation and relation.stamp and relation.stamp.logic == logic)


def _is_worse(result: CheckResult, before: CheckResult) -> bool:
    return before.passed or (not before.error and result.failing_rows > before.failing_rows)
