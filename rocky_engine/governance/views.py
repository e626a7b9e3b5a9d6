"""Keeps the masked views of one destination in line with the project.

A tag takes effect before any table is written. The absence of a tag says something only about the
table that the present SQL gives, so an untagged column appears once its model has had its turn.
Wherever a run stops between the two, no view shows more than it should.
"""

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from rocky_engine.adapters.capabilities import Capability
from rocky_engine.adapters.facts import CatalogSnapshot, Column
from rocky_engine.adapters.interface import Session
from rocky_engine.adapters.rules import Mask
from rocky_engine.errors import BuildError, RunRefused, WarehouseError, located
from rocky_engine.governance.classification import Classifier
from rocky_engine.governance.marks import (
    MaskedViewStamp,
    read_env,
    read_marks,
    write_env,
    write_mark,
)
from rocky_engine.governance.masks import masked_query
from rocky_engine.governance.misspelt import no_such_column, tagged_but_absent
from rocky_engine.hashing import digest
from rocky_engine.model.graph import Graph
from rocky_engine.model.lineage import ColumnLineage
from rocky_engine.model.masks import DEFAULT_ENV
from rocky_engine.sql.names import TableName, fold, quote


@dataclass(frozen=True)
class ViewDestination:
    """Where a run publishes."""

    place: str
    tables: Mapping[str, TableName]  # for every stored model
    views: Mapping[str, TableName]  # for the classified ones
    writes: Mapping[TableName, str]  # the tables of the selected ones
    is_writable: Callable[[TableName], bool]
    was_built_here: Callable[[TableName], bool]  # whether the state store knows a table
    tags_before: Classifier  # of the tables as the run finds them
    tags_after: Classifier  # once the selected models are built
    may_be_draft: Callable[[TableName], bool]  # the view of such a table stays as it is


@dataclass
class Changes:
    published: list[TableName] = field(default_factory=list)
    dropped: list[TableName] = field(default_factory=list)
    withheld: dict[str, str] = field(default_factory=dict)  # why a model has no view


class MaskedViews:
    def __init__(
        self,
        graph: Graph,
        site: ViewDestination,
        catalog: CatalogSnapshot,
        session: Session,
        env: str | None,
    ) -> None:
        """Raises if the run must not start. Nothing is written."""
        self._graph, self._site, self._catalog = graph, site, catalog
        self._policy = graph.manifest.settings.mask_policy
        self._model_of = {view: name for name, view in site.views.items()}
        ours = self.own_marks(session)
        # Leaving the flag off a later run must not bring weaker masks back. The record comes
        # first, since the view of a draft may still follow an earlier environment.
        self._recorded_env = read_env(session, catalog, self._env_key, site.is_writable)
        in_force = (mark.env for mark in ours.values())
        self.env = env or self._recorded_env or next(in_force, DEFAULT_ENV)
        if site.views and (doubt := self._policy.doubt_about(self.env)):
            raise RunRefused(
                doubt[0] if env else f"the masked views follow {self.env}, but {doubt[0]}",
                hint=doubt[1] if env else "restore it, or choose other masks with --env",
                file=graph.manifest.file,
            )
        for name in site.writes.values():
            view = site.views.get(name)
            if view and view in catalog.relations and view not in ours:
                raise RunRefused(
                    f"its masked view would replace {view}, which this pipeline did not publish",
                    hint="drop or rename that, or choose another `masked_schema`",
                    model=name,
                )

    def own_marks(self, session: Session) -> dict[TableName, MaskedViewStamp]:
        if not self._graph.manifest.adapter.can(Capability.MASKED_VIEWS):
            return {}
        marks = sorted(read_marks(session).items())
        return {view: mark for view, mark in marks if self._is_ours(view, mark)}

    def align(self, session: Session, current: Collection[str] = ()) -> Changes:
        """`current` are the models that this run has built or skipped. All or nothing changes."""
        ours, changes = self.own_marks(session), Changes()
        marks = {v: m for v, m in ours.items() if not self._site.may_be_draft(m.table_behind(v))}
        wanted: dict[TableName, tuple[str, MaskedViewStamp]] = {}
        for name, view in self._site.views.items():
            if name in current or view in marks:
                try:
                    wanted[view] = self._define(session, name, marks.get(view), name in current)
                except (BuildError, WarehouseError) as error:
                    message = f"the masked view {view.short} is withheld: {error.message}"
                    file = self._graph.models[name].spec.file
                    changes.withheld[name] = located(message, error.hint, file, None, name)
        # One that a model is about to replace with its table is left for the build to drop.
        changes.dropped += [v for v in marks if v not in wanted and v not in self._site.writes]
        changes.published += [view for view in wanted if wanted[view][1] != marks.get(view)]
        with session.transaction():
            self._record_env(session, [*self._site.views.values(), *marks])
            for view in changes.dropped:
                session.execute(f"DROP VIEW {view.sql}")
            for view in changes.published:
                query, mark = wanted[view]
                session.execute(f"CREATE SCHEMA IF NOT EXISTS {quote(view.catalog, view.schema)}")
                replace = "OR REPLACE " if view in ours else ""
                session.execute(f"CREATE {replace}VIEW {view.sql} AS {query}")
                write_mark(session, view, mark)
        return changes

    def _record_env(self, session: Session, views: list[TableName]) -> None:
        """The views cannot be its only record, since a run that fails may drop them all."""
        # A branch or a shadow is short-lived, and its successor must not start with its masks.
        lasts = self._site.place.startswith(("production", "target"))
        if views and lasts and self.env != (self._recorded_env or DEFAULT_ENV):
            write_env(session, views[0].catalog, self._env_key, self.env)
            self._recorded_env = self.env

    def _define(
        self, session: Session, name: str, earlier: MaskedViewStamp | None, is_current: bool
    ) -> tuple[str, MaskedViewStamp]:
        table, view = self._site.tables[name], self._site.views[name]
        if earlier and not is_current and earlier.table_behind(view) != table:
            raise BuildError("the model has another table now", hint="run the model")
        columns = session.columns(table)
        self._require_classified(name, columns, is_current)
        known = (self._site.tags_after if is_current else self._site.tags_before).of(name)
        tags = {fold(c.name): names for c in columns if (names := known.names(c.name))}
        untagged = [fold(column.name) for column in columns if fold(column.name) not in tags]
        if not is_current:
            untagged = [key for key in untagged if earlier and key in earlier.untagged]
        masks = {
            key: self._policy.strictest(tag_names, self.env) for key, tag_names in tags.items()
        }
        masks |= dict.fromkeys(untagged, Mask.NONE)
        shown = [(column, mask) for column in columns if (mask := masks.get(fold(column.name)))]
        if not shown:
            raise BuildError("none of its columns may be shown", hint="give their tags a mask")
        query = masked_query(table, shown, self._catalogs)
        return query, MaskedViewStamp(
            project=self._project,
            pipeline=self._graph.manifest.name,
            place=self._site.place,
            env=self.env,
            schema_name=table.schema,
            table=table.table,
            untagged=tuple(untagged),
            # A view remembers its columns' types, so it is made again when they change.
            query=digest(query, [column.type for column, _ in shown])[:32],
        )

    def _require_classified(self, name: str, columns: Collection[Column], is_current: bool) -> None:
        model, names = self._graph.models[name].spec, [column.name for column in columns]
        for column in tagged_but_absent(model, names):
            # One that the SQL names is spelt rightly, and only waits for a build.
            if is_current or column in tagged_but_absent(model, self._lineage.named_columns(name)):
                raise no_such_column(column, names)

    def _is_ours(self, view: TableName, mark: MaskedViewStamp) -> bool:
        """Other pipelines, projects and destinations may publish into the same file."""
        site, manifest = self._site, self._graph.manifest
        table = mark.table_behind(view)
        if not site.is_writable(view):
            return False
        if view in self._model_of and site.tables[self._model_of[view]] == table:
            return True
        if mark.place != site.place:
            return False
        if table in self._tables:
            return True
        # Under --models, the pipeline's other models are out of sight and not removed.
        return (
            manifest.given_models_dir is None
            and (mark.pipeline == manifest.name or mark.pipeline not in manifest.pipelines)
            and (mark.project == self._project or site.was_built_here(table))
        )

    @cached_property
    def _env_key(self) -> str:
        return digest(self._project, self._graph.manifest.name, self._site.place)[:16]

    @cached_property
    def _tables(self) -> frozenset[TableName]:
        return frozenset(self._site.tables.values())

    @cached_property
    def _catalogs(self) -> frozenset[str]:
        return frozenset(catalog for catalog, _ in self._catalog.schemas)

    @cached_property
    def _project(self) -> str:
        root, database = self._graph.manifest.root, self._graph.manifest.adapter.database
        if database is None or database.drive != root.drive:
            return str(root)
        return os.path.relpath(root, database.parent)

    @cached_property
    def _lineage(self) -> ColumnLineage:
        return ColumnLineage(self._graph)
