"""A run's tags, and which values it must keep out of its messages and the store."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from rocky_engine.adapters.facts import Stamp
from rocky_engine.governance.classification import Classifier
from rocky_engine.governance.stored import InCatalog, pack
from rocky_engine.governance.tags import TagSet
from rocky_engine.model.graph import Check, RelationRef
from rocky_engine.run.plan.writes.write import Write
from rocky_engine.sql.names import TableName
from rocky_engine.sql.query import EVERY_COLUMN, Hazard, Query

if TYPE_CHECKING:
    from rocky_engine.run.plan.context import RunContext


class Privacy:
    def __init__(self, run: "RunContext") -> None:
        self._run = run
        self._graph = run.plan.graph
        # The tags of the tables as the run finds them.
        self.before = Classifier(self._graph, InCatalog(run.resolver, self._packed))
        self._hidden = self.before.with_inputs()

    @cached_property
    def after(self) -> Classifier:
        """The tags once the selected models are built."""
        return self._after(self._run.writes)

    def stamped(self, writes: Mapping[str, Write]) -> dict[str, Write]:
        """The same writes, whose stamps say what tags the rows have."""
        after = self._after(writes)

        def with_tags(name: str, write: Write) -> Write:
            tags, old = pack(after.to_keep(name)), write.existing and write.existing.stamp
            restamps = write.restamps or bool(old and old.tags != tags)
            return replace(write, stamp=replace(write.stamp, tags=tags), restamps=restamps)

        return {name: with_tags(name, write) for name, write in writes.items()}

    def hides(self, relation: RelationRef, column: str) -> bool:
        return self._hides(self._hidden.of(relation).of(column))

    def hides_name(self, column: str) -> bool:
        """Whether any table has a hidden column of this name."""
        return bool(self._hidden.hidden_anywhere.of(column))

    @cached_property
    def hidden(self) -> set[str]:
        """Names for what the run hides, so that the next can tell whether it hides more."""
        anywhere = self._hidden.hidden_anywhere
        return {
            *self._hidden.origins,
            *anywhere.named,
            *([EVERY_COLUMN] if anywhere.others else ()),
        }

    def hides_any(self, relation: RelationRef) -> bool:
        return self._hides(self._hidden.of(relation).every)

    def hidden_outputs(
        self, query: Query, relations: Sequence[RelationRef], names: Sequence[str]
    ) -> set[str]:
        tags = self._hidden.of_query(query, relations)
        return {name for name in names if self._hides(tags.of(name))}

    def hides_result(self, check: Check) -> bool:
        return self._hides(self._hidden.of_query(check.query, check.relations).every)

    def may_read_hidden(self, name: str) -> bool:
        """Whether a statement that builds this model could fail on a classified value."""
        inputs = self._run.inputs.get(name) or self._run.resolver.inputs(name)
        return (
            self.hides_any(name)
            or any(each.hazard is Hazard.OPAQUE for each in inputs.obstacles)
            or any(self.hides_any(view) for view in inputs.views)
            or any(
                self.hides_any(table)
                if columns is None
                else any(self.hides(table, column) for column in {*columns, *inputs.named_columns})
                for table, columns in inputs.tables.items()
            )
        )

    def _hides(self, tags: TagSet) -> bool:
        return self._hidden.hides(tags)

    def _after(self, writes: Mapping[str, Write]) -> Classifier:
        """A table keeps its tags for as long as it keeps its rows."""
        instead, tables = {}, self._run.plan.destination.tables
        for name, write in writes.items():
            keeps = self._graph.models[name].spec.strategy.keeps_rows
            rows = write.moves_from.table if write.moves_from else tables[name]
            instead[tables[name]] = self._packed(rows) if keeps and not write.starts_afresh else ""
        return Classifier(self._graph, InCatalog(self._run.resolver, self._packed, instead))

    def _packed(self, table: TableName) -> str:
        """The store has the stamp of a table whose comment someone has replaced."""
        relation = self._run.catalog.relations.get(table)
        if relation is None:
            return ""
        baseline = self._run.history(table).baseline
        stamp = relation.stamp or Stamp.parse(baseline.stamp if baseline else None)
        return stamp.tags if stamp else ""
