"""A run's tags, and which values it must keep out of its messages and the store."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

from rocky_engine.gate.inputs import Resolver
from rocky_engine.governance.classification import Classifier
from rocky_engine.governance.stored import InCatalog
from rocky_engine.governance.tags import TagSet
from rocky_engine.model.graph import Check, RelationRef
from rocky_engine.sql.names import TableName
from rocky_engine.sql.query import EVERY_COLUMN, Hazard, Query


class Privacy:
    """`stored_tags` gives the tags that a table's stamp holds, packed."""

    def __init__(self, resolver: Resolver, stored_tags: Callable[[TableName], str]) -> None:
        self._resolver, self._stored_tags = resolver, stored_tags
        # The tags of the tables as the run finds them.
        self.before = self.with_stamps({})
        self._hidden = self.before.with_inputs()

    def with_stamps(self, packed: Mapping[TableName, str]) -> Classifier:
        """Return the tags as they would be if these tables' stamps held these."""
        return Classifier(
            self._resolver.graph, InCatalog(self._resolver, self._stored_tags, packed)
        )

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
        inputs = self._resolver.inputs(name)
        return (
            self.hides_any(name)
            or any(obstacle.hazard is Hazard.OPAQUE for obstacle in inputs.obstacles)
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
