"""A warehouse that another tool writes to while we watch."""

from abc import abstractmethod

from rocky_engine.adapters.facts import CatalogRelation
from rocky_engine.adapters.interface import Session, Warehouse
from rocky_engine.sql.names import TableName


class BorrowedWarehouse(Warehouse):
    @abstractmethod
    def relation(
        self, session: Session, name: TableName, *, with_definition: bool
    ) -> CatalogRelation | None:
        """Return a table or view as it is now, or None if `catalog` would not list it."""
