"""A server's tables and views. A schema is read once, when a name in it is first asked for."""

from collections.abc import Callable, Iterator, Mapping
from threading import Lock

from rocky_engine.adapters.facts import Listing, Relation
from rocky_engine.errors import FailureKind, WarehouseError
from rocky_engine.sql.names import TableName


class Relations(Mapping[TableName, Relation]):
    """Iterating gives those of the schemas read so far."""

    def __init__(self, listing: Callable[[str, str], Listing], minds_case: bool) -> None:
        self._minds_case = minds_case
        self._spelt: dict[TableName, str] = {}
        self._listing = listing
        self._read: set[tuple[str, str]] = set()
        self._known: dict[TableName, Relation] = {}
        self._ambiguous: set[TableName] = set()
        self._lock = Lock()

    def load(self, name: TableName) -> None:
        with self._lock:
            if name.catalog and name.key[:2] not in self._read:
                for each, relation in self._listing(name.catalog, name.schema):
                    self._spelt[each] = each.short
                    if self._known.setdefault(each, relation) is not relation:
                        self._ambiguous.add(each)
                self._read.add(name.key[:2])

    def __getitem__(self, name: TableName) -> Relation:
        self.load(name)
        if name in self._ambiguous:
            raise WarehouseError(
                f"there are several tables named {name}, in different letter case",
                FailureKind.QUERY_REJECTED,
                hint="rename one, so that they can be told apart",
            )
        if self._minds_case and self._spelt.get(name, name.short) != name.short:
            # Taken for absent, a table in a dataset that ignores case would be replaced.
            raise WarehouseError(
                f"{name.short} is spelt {self._spelt[name]} in the warehouse",
                FailureKind.QUERY_REJECTED,
                hint="letter case counts there: spell it the same way, or rename the table",
            )
        return self._known[name]

    def __iter__(self) -> Iterator[TableName]:
        return iter([name for name in list(self._known) if name not in self._ambiguous])

    def __len__(self) -> int:
        return len(self._known) - len(self._ambiguous)
