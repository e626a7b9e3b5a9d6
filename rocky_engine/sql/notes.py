"""What a walk over one syntax tree has seen so far, and the `Query` that it adds up to."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from rocky_engine.sql import functions
from rocky_engine.sql.names import fold
from rocky_engine.sql.parser import NO_LOCATION, Node
from rocky_engine.sql.query import (
    EVERY_COLUMN,
    USE_CONTENT,
    Call,
    FileRef,
    Finding,
    Hazard,
    Mention,
    Origin,
    Output,
    Query,
    TableRef,
)
from rocky_engine.sql.scope import FromItem, Scope, qualifier_length
from rocky_engine.sql.shape import tree_shape
from rocky_engine.sql.source_text import SourceText
from rocky_engine.sql.tokens import Span


@dataclass
class _Table:
    node: Node
    span: Span
    qualifiers: set[Span] = field(default_factory=set)
    mentions: set[Mention] = field(default_factory=set)


class Notes:
    def __init__(self, source: SourceText) -> None:
        self._source = source
        self._tables: list[_Table] = []
        self._names: set[Mention] = set()
        self._findings: list[Finding] = []
        self.files: list[FileRef] = []
        self.calls: list[Call] = []
        self.pivoted: set[Origin] = set()
        # While the walk is inside an item of the outermost select list: that item's name.
        self.output: str | None = None

    def table(self, node: Node, span: Span) -> int:
        self._tables.append(_Table(node, span))
        return len(self._tables) - 1

    def impure(self, impurity: tuple[str, str] | None, node: Node) -> None:
        if impurity:
            self._findings.append(Finding(Hazard.IMPURE, *impurity, self._source.line(node)))

    def opaque(self, construct: str, advice: str, node: Node) -> None:
        self._findings.append(Finding(Hazard.OPAQUE, construct, advice, self._source.line(node)))

    def not_plain(self, construct: str, node: Node) -> None:
        finding = Finding(Hazard.NOT_PLAIN, construct, USE_CONTENT, self._source.line(node))
        self._findings.append(finding)

    def read(self, relations: Iterable[FromItem], column: str | None) -> None:
        """Count a column, or with None every column, as read from these relations."""
        mention = Mention(column and fold(column), self.output)
        self._names.add(mention)
        for relation in relations:
            if relation.table is not None:
                self._tables[relation.table].mentions.add(mention)

    def reference(self, parts: list[str], scope: Scope) -> None:
        """Count a dotted name as read from every table that it could belong to."""
        # The first part may be a column, a struct included, of any table in sight.
        self.read(scope.visible(), parts[0])
        # `alias.total` names another item of the select list, which then is not separable.
        if parts[0] == "alias" and len(parts) > 1:
            self.read([], parts[1])
        for relation in scope.visible():
            for index, part in enumerate(parts):
                if part == relation.alias:
                    self.read([relation], parts[index + 1] if index + 1 < len(parts) else None)

    def qualifier(self, node: Node, parts: list[str], scope: Scope) -> None:
        """Remember the `schema.table` of `schema.table.column`, which moves with the table."""
        if len(parts) < 3 or node["query_location"] == NO_LOCATION:
            return
        for relation in scope.visible():
            if relation.table is None or self._tables[relation.table].node["alias"]:
                continue
            table = self._tables[relation.table]
            written = [fold(part) for part in table.node["qualified_name"]["path"]]
            if count := qualifier_length(parts, written):
                table.qualifiers.add(self._source.leading_parts(node, count))
                return

    def query(self, text: str, tree: Node, outputs: list[Output]) -> Query:
        separable = self._separable_outputs(tree, outputs)
        names = {mention.column for mention in self._names}
        return Query(
            text=text,
            shape=tree_shape(tree, {id(table.node) for table in self._tables}),
            tables=tuple(self._table_ref(table, separable) for table in self._tables),
            files=tuple(dict.fromkeys(self.files)),
            calls=tuple(dict.fromkeys(self.calls)),
            findings=tuple(dict.fromkeys(self._findings)),
            outputs=tuple(outputs),
            loose_names=None if None in names else frozenset(filter(None, names)),
            pivoted=frozenset(self.pivoted),
        )

    def _separable_outputs(self, tree: Node, outputs: list[Output]) -> set[str]:
        """The outputs that can be left unread with no effect on the rest of the result."""
        names = Counter(fold(output.name or EVERY_COLUMN) for output in outputs)
        if (
            tree["type"] != "SELECT_NODE"
            or tree["modifiers"]
            or tree["group_expressions"]
            or tree["aggregate_handling"] != "STANDARD_HANDLING"
            or EVERY_COLUMN in names
            or max(names.values()) > 1
            or any(mention.column is None and mention.only_for for mention in self._names)
            or any(call.name in functions.ROW_MULTIPLIERS or call.finding for call in self.calls)
        ):
            return set()
        reused = {column for column, only_for in self._names if column != only_for}
        return set(names) - reused

    def _table_ref(self, table: _Table, separable: set[str]) -> TableRef:
        return TableRef(
            parts=tuple(table.node["qualified_name"]["path"]),
            span=table.span,
            line=self._source.line_at(table.span.start),
            alias=table.node["alias"],
            takes_alias=not table.node["alias"] and table.node["query_location"] != NO_LOCATION,
            qualifiers=tuple(sorted(table.qualifiers)),
            mentions=frozenset(
                mention if mention.only_for in separable else Mention(mention.column, None)
                for mention in table.mentions
            ),
        )
