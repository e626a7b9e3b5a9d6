"""A run's governance pass: masks before and after the builds, and retention after them."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from rocky_engine.adapters.capabilities import Capability
from rocky_engine.adapters.delta.table import LakeTable
from rocky_engine.adapters.interface import Session
from rocky_engine.adapters.rules import Mask, delta_retention
from rocky_engine.errors import FailureKind, RockyError, RunRefused, located
from rocky_engine.governance.classification import Classifier
from rocky_engine.governance.policies import Policies
from rocky_engine.governance.rules import colliding_views, masked_views, revealing_pivots
from rocky_engine.governance.views import Changes, MaskedViews, ViewDestination
from rocky_engine.model.diagnostics import CompileError
from rocky_engine.model.masks import DEFAULT_ENV
from rocky_engine.placement.destination import choose_destination, is_writable
from rocky_engine.run.events import Emit, Notice
from rocky_engine.run.options import RunOptions
from rocky_engine.run.plan.context import RunContext
from rocky_engine.run.plan.planner import Plan
from rocky_engine.run.result import Governed, RunError, RunResult
from rocky_engine.sql.names import TableName
from rocky_engine.sql.query import EVERY_COLUMN
from rocky_engine.state.records import RunScope, RunStatus


class GovernancePass:
    def __init__(self, run: RunContext, session: Session, emit: Emit) -> None:
        """Raises if the run must not start, and warns. Nothing is written."""
        self._plan = plan = run.plan
        self._emit = emit
        self._config = plan.graph.manifest.settings
        if privacy := run.privacy:
            before, after = privacy.before, run.tags_after or privacy.before
            # Compiling sees no tag that comes through the warehouse or another pipeline.
            if pivots := list(revealing_pivots(plan.graph, after)):
                raise CompileError(pivots)
        else:
            before = after = Classifier.alone(plan.graph)
        self._site = site = ViewDestination(
            place=_place(plan.options),
            tables=plan.destination.tables,
            views=_outside_production(plan, _views(plan, after.classified)),
            writes=plan.writes,
            is_writable=lambda table: is_writable(table, plan.destination.databases),
            was_built_here=lambda table: run.history(table).baseline is not None,
            tags_before=before,
            tags_after=after,
            may_be_draft=lambda table: _may_be_draft(plan, table),
        )
        self._views = MaskedViews(plan.graph, site, run.catalog, session, plan.options.env)
        self._before = Changes()
        self._policies = None
        if plan.graph.manifest.adapter.can(Capability.MASKING_POLICIES):
            env = plan.options.env
            self._policies = Policies(plan.graph, site, run.catalog, session, env)
            for warning in self._policies.warnings:
                emit(Notice(warning))
            return
        _refuse_reading(run, self._views.own_marks(session).keys() - plan.writes.keys())
        if site.views and plan.options.env is None and self._views.env != DEFAULT_ENV:
            kept = f"the masked views keep the masks of {self._views.env}; --env chooses others"
            emit(Notice(kept, is_warning=False))
        for warning in self._left_out() if site.views else self._not_enforced():
            emit(Notice(warning))

    def before_builds(self, session: Session) -> None:
        self._before = self._views.align(session)
        if self._policies:
            self._policies.before_builds(session)

    def after_builds(self, session: Session, current: set[str], result: RunResult) -> RunResult:
        """`current` are the models that were built or skipped. What goes wrong fails the run."""
        plan, errors = self._plan, list[RunError]()

        def fail(key: tuple[str, ...], message: str) -> None:
            errors.append(RunError(asset_key=key, error=message, failure_kind=FailureKind.UNKNOWN))

        try:
            after = self._views.align(session, current)
        except RockyError as error:
            after = Changes()
            fail((plan.graph.manifest.name,), f"the masked views were not published: {error}")
        views = self._site.views
        for name, message in (self._before.withheld | after.withheld).items():
            if name not in current:
                self._emit(Notice(message))
            elif name in after.withheld:
                fail(plan.graph.models[name].spec.target.parts, message)
        retained = []
        for model in (plan.graph.models[name].spec for name in plan.selected if name in current):
            days, folder = model.retention_days, plan.destination.folders.get(model.name)
            try:
                if days and folder and _apply_retention(days, folder):
                    retained.append(model.name)
            except RockyError as error:
                message = f"its retention was not set: {error.message}"
                fail(model.target.parts, located(message, error.hint, model.file, None, model.name))

        env = self._views.env if views else None
        if self._policies:
            for name, message in self._policies.after_builds(session, current):
                fail(plan.graph.models[name].spec.target.parts, message)
            env, retained = self._policies.applied_env, self._policies.retained

        published = {*self._before.published, *after.published} - {*after.dropped}
        dropped = {*self._before.dropped, *after.dropped} - published
        governed = Governed(
            env=env,
            views_published=tuple(map(str, sorted(published))),
            views_dropped=tuple(map(str, sorted(dropped))),
            retention_set=tuple(retained),
        )
        if env or dropped or retained:
            result = result.model_copy(update={"governance": governed})
        if not errors:
            return result
        status = RunStatus.PARTIAL_FAILURE if result.materializations else RunStatus.FAILURE
        return result.model_copy(
            update={"status": status, "errors": (*(result.errors or ()), *errors)}
        )

    def _classified(self) -> Iterator[tuple[str, str, str]]:
        for name in self._plan.selected:
            tags = self._site.tags_after.of(name)
            for column in (*tags.named, EVERY_COLUMN):
                yield from ((name, column, tag) for tag in tags.names(column))

    def _left_out(self) -> Iterator[str]:
        """Compiling has already warned of a tag that has no mask anywhere."""
        policy, env = self._config.mask_policy, self._views.env
        for name, column, tag in self._classified():
            if tag in policy.tags and policy.treatment(tag, env) is None:
                yield (
                    f"model {name}: its masked view leaves out {column}, because the tag '{tag}' "
                    f"has no mask in the environment {env}"
                )

    def _not_enforced(self) -> Iterator[str]:
        policy, env = self._config.mask_policy, self._plan.options.env
        masks = policy.masks(env or DEFAULT_ENV)
        hiding = (n for n, _, tag in self._classified() if masks.get(tag, Mask.NONE) != Mask.NONE)
        if models := list(dict.fromkeys(hiding)):
            more = f" and {len(models) - 3} more" if len(models) > 3 else ""
            adapter = self._plan.graph.manifest.adapter
            cause = (
                "DuckDB has no masking policies; set `masked_schema` under [classifications] for "
                "masked views"
                if adapter.can(Capability.MASKED_VIEWS)
                else f"the {adapter.type} adapter has neither masking policies nor masked views"
            )
            yield f"masks are not enforced on {', '.join(models[:3])}{more}, because {cause}"
        if env:
            doubt = policy.doubt_about(env)
            cause = f"{doubt[0]}; {doubt[1]}" if doubt else "no masked view is published"
            yield f"--env is accepted but has no effect here: {cause}"


def _may_be_draft(plan: Plan, table: TableName) -> bool:
    options = plan.options
    return table not in plan.writes and (
        options.keeps_other_masks or plan.graph.owners.get(table) in options.unpublished
    )


def _views(plan: Plan, classified: list[str]) -> Mapping[str, TableName]:
    """The warehouse and the other pipelines may show more models to be classified than the plan."""
    if set(classified) == plan.destination.masked_views.keys():
        return plan.destination.masked_views
    if collisions := list(colliding_views(plan.graph, masked_views(plan.graph, classified))):
        raise CompileError(collisions)
    return choose_destination(plan.graph, plan.options, classified).masked_views


def _refuse_reading(run: RunContext, views: Collection[TableName]) -> None:
    """The gate would judge the reader by a definition that this very run replaces."""
    for name, inputs in run.inputs.items():
        for view in (view for view in inputs.views if view in views):
            raise RunRefused(
                f"it reads {view}, a masked view of its own pipeline",
                hint="read the model itself, or move this one to another pipeline",
                model=name,
            )


def _outside_production(plan: Plan, views: Mapping[str, TableName]) -> Mapping[str, TableName]:
    """A deferred run that is not redirected may have unselected models in production's schemas."""
    tables, schemas = plan.destination.tables, plan.destination.production_schemas
    if plan.destination.scope is not RunScope.PRODUCTION:
        return views
    return {name: view for name, view in views.items() if tables[name].key[:2] not in schemas}


def _place(options: RunOptions) -> str:
    if options.shadow:
        return f"shadow {options.shadow_schema or ''}/{options.shadow_suffix or ''}"
    if options.branch:
        return f"branch {options.branch}"
    if options.target:
        return f"target {options.target}"
    # It writes a developer's schemas, so production's views and environment are not its own.
    return "deferred" if options.defers else "production"


def _apply_retention(days: int, folder: Path) -> bool:
    """Whether the table had to change. Its files stay, so neither it nor a reader rebuilds."""
    table, wanted = LakeTable(folder), delta_retention(days)
    if wanted.items() <= table.snapshot().properties.items():
        return False
    table.set_properties(wanted)
    return True
