"""Finds the lines of dbt's files, which its manifest does not give. They are read on a failure."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Self

from rocky_engine.loaders.dbt.nodes import DbtTest
from rocky_engine.places import Place, QueryFile, SourceFile


class DeclaringFile(SourceFile):
    """The file of a test: its SQL, or the YAML that lists it."""

    _test: DbtTest
    _owner: tuple[str, ...]

    @classmethod
    def of_test(cls, name: str, test: DbtTest, owner: tuple[str, ...]) -> Self:
        """`owner` names its model, or its source and table, as the YAML does."""
        file = cls(name)
        file._test, file._owner = test, owner
        return file

    def place(self, line: int | None = None, key: str = "") -> Place:
        import yaml

        with suppress(OSError, UnicodeError, yaml.YAMLError):
            text = self._test.path.read_text(encoding="utf-8-sig")
            is_sql = self._test.kind == "singular"
            file = (QueryFile if is_sql else SourceFile).of(self, text)
            file.hides_values = self.hides_values
            root = None if is_sql else yaml.compose(text)
            return file.place(root and self._line_in(root))
        return Place(str(self))

    def _line_in(self, root: Any) -> int | None:
        """Return the test's line. Of several alike, it is the line of their column or model."""
        test = self._test
        entries = [*_named(root, test.name)]
        if not entries:
            name, *table = self._owner
            listed = (entry for section in _children(root) for entry in _children(section))
            entries = [entry for entry in listed if _has_name(entry, name)]
            if table:
                entries = [found for entry in entries for found in _items(entry, "tables", *table)]
            if test.column:
                entries = [c for e in entries for c in _items(e, "columns", test.column)] or entries
            tests = (
                item
                for entry in entries
                for key in ("tests", "data_tests")
                for item in _children(_fields(entry).get(key))
            )
            alike = [item for item in tests if _kind(item) == test.kind]
            entries = alike if len(alike) == 1 else entries
        return entries[0].start_mark.line + 1 if entries else None


def _fields(node: Any) -> dict[str, Any]:
    return {str(key.value): value for key, value in node.value} if node.id == "mapping" else {}


def _children(node: Any) -> list[Any]:
    if node is None or node.id == "scalar":
        return []
    return [*_fields(node).values()] if node.id == "mapping" else [*node.value]


def _has_name(node: Any, name: str) -> bool:
    own = _fields(node).get("name")
    return bool(own and own.value == name)


def _items(entry: Any, key: str, name: str) -> list[Any]:
    return [item for item in _children(_fields(entry).get(key)) if _has_name(item, name)]


def _named(node: Any, name: str) -> Iterator[Any]:
    """Yield the outermost entries below `node` that have this name."""
    for child in _children(node):
        if _has_name(child, name):
            yield child
        else:
            yield from _named(child, name)


def _kind(item: Any) -> str:
    """Return the generic test that an item of a list names, without its package."""
    fields = _fields(item)
    named = fields["test_name"].value if "test_name" in fields else next(iter(fields), item.value)
    return str(named).rpartition(".")[2]
