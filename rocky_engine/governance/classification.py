"""Works out which tags each column has.

Masked views, policies, `compliance`, Dagster and everything that hides a value ask here.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from rocky_engine.errors import ProjectError
from rocky_engine.governance.tags import Fixpoint, Input, Tag, Tags, TagSet, covered_inputs, derive
from rocky_engine.model.diagnostics import CompileError
from rocky_engine.model.graph import CompiledModel, Graph, RelationRef
from rocky_engine.model.lineage import ColumnLineage
from rocky_engine.model.manifest import Neighbour
from rocky_engine.model.model import Model
from rocky_engine.sql.names import TableName, fold
from rocky_engine.sql.origins import settled
from rocky_engine.sql.query import EVERY_COLUMN, NO_TABLE, Hazard, Output, Query


class StoredDefinition(NamedTuple):
    """The SQL of a view or a macro in the warehouse."""

    query: Query | None  # None if it cannot be analyzed
    tables: tuple[TableName, ...]  # one for each of query.tables
    text: str
    # A view that renames its columns, or a macro that reads columns it was not handed.
    mixes_columns: bool = False


class KeptTag(NamedTuple):
    """A tag that a column had when some of the table's rows were built."""

    column: str  # folded, or EVERY_COLUMN for those that lineage could not name
    tag: str  # empty for a column that is known to have had none
    query_key: str  # of the model's SQL at the time


class WarehouseDefinitions:
    """The views, macros and kept tags of a warehouse. This base has none, as when compiling."""

    def model_of(self, table: TableName) -> str | None:
        """Return the model that a redirected or deferred table holds."""
        return None

    def kept_by_model(self, name: str) -> Sequence[KeptTag]:
        return ()

    def kept_by_table(self, table: TableName) -> Sequence[KeptTag]:
        return ()

    def view(self, table: TableName) -> StoredDefinition | None:
        return None

    def macros(self, name: str) -> Sequence[StoredDefinition]:
        return ()


class _OtherPipelinesView(WarehouseDefinitions):
    """The warehouse as another pipeline sees it: its models' names mean nothing to this run."""

    def __init__(self, stored: WarehouseDefinitions) -> None:
        self._stored = stored

    def kept_by_table(self, table: TableName) -> Sequence[KeptTag]:
        return self._stored.kept_by_table(table)

    def view(self, table: TableName) -> StoredDefinition | None:
        return self._stored.view(table)

    def macros(self, name: str) -> Sequence[StoredDefinition]:
        return self._stored.macros(name)


@dataclass
class _Project:
    """What the classifiers of the pipelines in one database share."""

    pipelines: list["Classifier"] = field(default_factory=list)  # empty until they are needed
    more: dict[TableName | str, Tags] = field(default_factory=dict)  # beyond the sidecars' tags
    tags: Fixpoint = field(default_factory=Fixpoint)
    is_alone: bool = False


class Classifier:
    """The tags of one pipeline's models, and of what they read. Threads may share it."""

    def __init__(
        self,
        graph: Graph,
        stored: WarehouseDefinitions | None = None,
        project: "_Project | None" = None,
    ) -> None:
        self._graph, self._stored = graph, stored or WarehouseDefinitions()
        self._policy = graph.manifest.settings.mask_policy
        self._project = project or _Project()

    @classmethod
    def alone(cls, graph: Graph) -> "Classifier":
        """Return one that compiles no other pipeline, for use while this one is being compiled."""
        classifier = cls(graph, project=_Project(is_alone=True))
        classifier._project.pipelines.append(classifier)
        return classifier

    def of(self, relation: RelationRef) -> Tags:
        """Return the tags of a model, by its name, or of any table or view."""
        if not isinstance(relation, str):
            return self._project.tags.get((self, relation), lambda: self._of_table(relation))
        if (self, relation) not in self._project.tags and not self._project.tags.current:
            # Parents first, so that a long chain of models is no deep recursion.
            for name in self._graph.models:
                self._of_name(name)
        return self._of_name(relation)

    def _of_name(self, name: str) -> Tags:
        return self._project.tags.get(
            (self, name), lambda: self._of_model(self._graph.models[name])
        )

    def of_query(self, query: Query, relations: Sequence[RelationRef]) -> Tags:
        return self._derived(query, relations, {})

    def of_column_names(self, name: str) -> TagSet:
        """Return the tags of the values that a model's PIVOT turns into column names."""
        model = self._graph.models[name]
        if not model.query.pivoted:
            return frozenset()
        names = replace(model.query, outputs=settled([Output(None, model.query.pivoted)]))
        return self.of_query(names, model.relations).every

    def on_no_table(self, name: str) -> Tags:
        """Return the tags of a view whose values pass through no table that has those tags."""
        model = self._graph.models[name]
        if not (model.spec.strategy.relation == "view" or model.spec.is_ephemeral):
            return Tags()

        def is_tagged_above(column: str) -> bool:
            given = {*self.of(name).names(column)}
            copied = [*covered_inputs(model.query, column, True)]
            return bool(copied) and all(
                o.table != NO_TABLE
                and given <= {*self.of(model.relations[o.table]).names(o.column)}
                for o in copied
            )

        def compute() -> Tags:
            own = {c: tags for c, tags in own_tags(model.spec).items() if not is_tagged_above(c)}
            inputs = [
                Input(self.on_no_table(r) if isinstance(r, str) else Tags(), r, self._order(r))
                for r in model.relations
            ]
            return derive(model.query, inputs, own, self.hides)

        return self.of(name) and self._project.tags.get((self, name, "view"), compute)

    @property
    def classified(self) -> list[str]:
        """The stored models that have a tag on some column."""
        return [name for name in self._graph.stored if self.of(name)]

    def hides(self, tags: TagSet) -> bool:
        """Return whether a value with these tags must stay out of messages and the store."""
        return bool(tags) and self._policy.hides({tag.name for tag in tags})

    def to_keep(self, name: str) -> list[KeptTag]:
        """Return the tags that a model's stamp must keep once it is built."""
        tags, model = self.of(name), self._graph.models[name]
        earlier = {(kept.column, kept.tag): kept for kept in self._stored.kept_by_model(name)}
        return [
            earlier.get((column, tag)) or KeptTag(column, tag, _logic(model))
            for column in (*sorted(tags.named), EVERY_COLUMN)
            for tag in tags.names(column) or ([""] if tags.others else [])
        ]

    def with_inputs(self) -> "Classifier":
        """Return a classifier that also tags the columns from which a hidden one is copied.

        A staging model or a source holds the same values, and a message could quote them.
        """
        pending: list[tuple[Classifier, RelationRef, str, TagSet]] = [
            (pipeline, name, column, tags)
            for pipeline in self._pipelines
            for name, model in pipeline._graph.models.items()
            for column, tags in own_tags(model.spec).items()
            if self.hides(tags)
        ]
        more: dict[TableName | str, Tags] = {}
        seen = set()
        for pipeline, relation, column, tags in pending:
            if (id(pipeline), relation, column) in seen:
                continue
            seen.add((id(pipeline), relation, column))
            query, read = None, tuple[RelationRef, ...]()
            if isinstance(relation, str):
                model = pipeline._graph.models[relation]
                key, query, read = _key(model.spec), model.query, model.relations
            elif owner := self._owner(relation):
                pending.append((*owner, column, tags))
                continue
            else:
                key = relation
                if view := self._stored.view(relation):
                    query, read = view.query, view.tables
            more[key] = more.get(key, Tags()) | Tags({column: tags})
            origins = covered_inputs(query, column, True) if query else ()
            pending += (
                (pipeline, read[o.table], fold(o.column), tags)
                for o in origins
                if o.table != NO_TABLE
            )
        project = _Project(more=more, is_alone=self._project.is_alone)
        project.pipelines += (Classifier(e._graph, e._stored, project) for e in self._pipelines)
        return project.pipelines[0]

    @cached_property
    def hidden_anywhere(self) -> Tags:
        """The hidden columns of all the project's tables, as if they were one table's."""
        found = [*self._project.more.values()]
        for pipeline in self._pipelines:
            graph = pipeline._graph
            sources = {table for name in graph.models for table in graph.sources(name, own=True)}
            found += (*map(pipeline.of, graph.models), *map(pipeline.of, sources))
        named = {
            c: of_column
            for tags in found
            for c, of_column in tags.named.items()
            if self.hides(of_column)
        }
        return Tags(named, frozenset().union(*(t.others for t in found if self.hides(t.others))))

    @property
    def origins(self) -> list[str]:
        """The columns in which `with_inputs` found hidden values, each with its table."""
        return [f"{key}.{c}" for key, tags in self._project.more.items() for c in tags.named]

    def origins_in(self, table: TableName) -> Tags:
        """Return the columns of a table in which `with_inputs` found hidden values."""
        return self._project.more.get(table, Tags())

    def _of_model(self, model: CompiledModel) -> Tags:
        spec, own = model.spec, own_tags(model.spec)
        tags = self._derived(model.query, model.relations, own, model.parents)
        more = self._project.more.get(_key(spec), Tags()).named
        added = {column: tags.of(column) | more[column] for column in more if column not in own}
        tags = tags.overridden(added)
        for tagged in own if self._project.more and not spec.strategy.added_columns else ():
            if not self._lineage.may_have(spec.name, tagged):
                # The name may be misspelt, so no message may show any column that could be meant.
                tags |= Tags(others=own[tagged])
        # A hash without a salt lets a guess be checked.
        hashes = [(key.name, key.columns) for key in spec.surrogate_keys]
        for column in spec.strategy.added_columns:
            if column.made_from is not None:
                hashes.append((column.name, column.made_from))
        for name, columns in hashes if tags else ():
            if fold(name) not in own:
                tags = tags.overridden({fold(name): frozenset().union(*map(tags.of, columns))})

        def still_holds(kept: KeptTag) -> bool:
            # A tag in the sidecar overrules a kept one, if the same SQL built the kept rows.
            is_overruled = kept.column in own and kept.query_key == _logic(model)
            is_renamed = kept.tag not in self._policy.tags and tags.of(kept.column)
            return not (is_overruled or is_renamed)

        kept = self._stored.kept_by_model(model.name)
        return tags | _as_tags(
            (e if still_holds(e) else e._replace(tag="") for e in kept), spec.name
        )

    def _of_table(self, table: TableName) -> Tags:
        kept = _as_tags(self._stored.kept_by_table(table), table.short)
        if owner := self._owner(table):
            return owner[0].of(owner[1]) | kept
        tags = kept | self._project.more.get(table, Tags())
        tags |= self._declared_elsewhere.get(table, Tags())
        if (view := self._stored.view(table)) is None:
            return tags
        if view.query is None:
            return tags | Tags(others=self._named_in(view.text))
        found = self.of_query(view.query, view.tables)
        return tags | (Tags(others=found.every) if view.mixes_columns else found)

    def _derived(
        self,
        query: Query,
        relations: Sequence[RelationRef],
        own: Mapping[str, TagSet],
        parents: Sequence[str] = (),
    ) -> Tags:
        above = [self.of(relation) for relation in relations]
        untraced = self._untraced(query, [*relations, *parents], ())
        if not (own or untraced or any(above)):
            return Tags()
        inputs = [Input(t, r, self._order(r)) for t, r in zip(above, relations, strict=True)]
        return (derive(query, inputs, own, self.hides) | Tags(others=untraced)).overridden(own)

    def _untraced(self, query: Query, read: Sequence[RelationRef], path: tuple[str, ...]) -> TagSet:
        """Return the tags of what a query reads where lineage cannot follow.

        Any of the query's columns may show those values.
        """
        found: set[Tag] = set()
        findings = list(query.findings)
        reads_any = False
        for call in query.calls:
            macros = self._stored.macros(call.name)
            if call.finding and not macros:
                findings.append(call.finding)
            for macro in macros if call.name not in path else ():
                reads_any |= macro.mixes_columns
                if macro.query is None:
                    found |= self._named_in(macro.text)
                    continue
                inputs = [Input(self.of(table), table, table) for table in macro.tables]
                found |= derive(macro.query, inputs, {}, self.hides).every
                found |= self._untraced(macro.query, read, (*path, call.name))
        if any(finding.hazard is Hazard.OPAQUE for finding in findings):
            found |= self._named_in(query.text)
            reads_any = True
        return frozenset(found).union(*(self.of(relation).every for relation in read if reads_any))

    def _named_in(self, text: str) -> TagSet:
        """Return the tags of each model that the text may name, as `query_table('users')` does."""
        words = set(re.findall(r"\w+", fold(text)))
        return frozenset().union(
            *(
                pipeline.of(name).every
                for pipeline in self._pipelines
                for table, name in pipeline._graph.owners.items()
                if fold(table.table) in words and (pipeline, name) != self._project.tags.current
            )
        )

    def _order(self, relation: RelationRef) -> object:
        """Return a value that is equal for two relations with the same columns in one order."""
        columns = self._lineage.columns(relation) if isinstance(relation, str) else [EVERY_COLUMN]
        return relation if EVERY_COLUMN in columns else tuple(map(fold, columns))

    def _owner(self, table: TableName) -> "tuple[Classifier, str] | None":
        if name := self._graph.owners.get(table) or self._stored.model_of(table):
            return self, name
        owners = ((pipeline, pipeline._graph.owners.get(table)) for pipeline in self._pipelines)
        return next(((pipeline, name) for pipeline, name in owners if name), None)

    @cached_property
    def _lineage(self) -> ColumnLineage:
        return ColumnLineage(self._graph)

    @property
    def _pipelines(self) -> "list[Classifier]":
        """The classifiers of all pipelines in this database, starting with the one first asked."""
        project, stored = self._project, _OtherPipelinesView(self._stored)
        if not project.pipelines:
            others = (Classifier(graph, stored, project) for graph in _other_graphs(self._graph))
            project.pipelines = [self, *others]
        return project.pipelines

    @cached_property
    def _declared_elsewhere(self) -> dict[TableName, Tags]:
        """The tags of the other pipelines that do not compile.

        Lineage is unknown there, so any column may come from a tagged one.
        """
        compiled = {classifier._graph.manifest.name for classifier in self._pipelines}
        found = [
            (other.name, model)
            for other in ([] if self._project.is_alone else _neighbours(self._graph))
            if other.name not in compiled
            for model in other.manifest().models
        ]
        every = {name: frozenset[Tag]() for name, _ in found}
        for name, model in found:
            every[name] |= Tags(own_tags(model)).every
        return {model.target: Tags(own_tags(model), every[name]) for name, model in found}


def classifier_of(graph: Graph) -> Classifier:
    """Return the tags by the project's files. Other pipelines count only if there are masks."""
    has_masks = graph.manifest.settings.mask_policy.tags
    return Classifier(graph) if has_masks else Classifier.alone(graph)


def classified_seeds(graph: Graph) -> list[str]:
    """Return the seeds that have a tag, or from which a hidden column of any pipeline is made."""
    hidden = Classifier(graph).with_inputs()
    seeds = (graph.models[name].spec for name in graph.seeds)
    return [seed.name for seed in seeds if seed.classification or hidden.origins_in(seed.target)]


def _neighbours(graph: Graph) -> list[Neighbour]:
    """Return the other pipelines that could put a tag on a table of this one's warehouse."""
    others = graph.manifest.project.neighbours
    return [other for other in others if other.shares_warehouse and other.passes_on_tags]


def _other_graphs(graph: Graph) -> Iterator[Graph]:
    for other in _neighbours(graph):
        with suppress(CompileError, ProjectError):
            yield other.graph(graph.variables)


def own_tags(model: Model) -> dict[str, TagSet]:
    return {
        fold(column): frozenset([Tag(tag, model.name, column)])
        for column, tag in model.classification.items()
    }


def _key(model: Model) -> TableName | str:
    return model.name if model.is_ephemeral else model.target


def _logic(model: CompiledModel) -> str:
    return model.query_key[:8]


def _as_tags(kept: Iterable[KeptTag], owner: str) -> Tags:
    named: dict[str, TagSet] = {}
    for column, tag, _ in kept:
        named[column] = named.get(column, frozenset()).union(
            [Tag(tag, owner, column)] if tag else ()
        )
    others = named.pop(EVERY_COLUMN, frozenset())
    return Tags(named, others)
