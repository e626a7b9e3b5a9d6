"""Opens a warehouse for a command that only measures it."""

from collections.abc import Callable
from typing import TypeVar

from rocky_engine.project.pipeline import Pipeline
from rocky_engine.warehouse.duckdb.connection import configured_databases, read_only
from rocky_engine.warehouse.facts import CatalogSnapshot
from rocky_engine.warehouse.interface import Session
from rocky_engine.warehouse.interruption import stop_on_ctrl_c
from rocky_engine.warehouse.opening import open_warehouse

T = TypeVar("T")
Notify = Callable[[str], None]


def read(pipeline: Pipeline, notify: Notify, work: Callable[[Session, CatalogSnapshot], T]) -> T:
    with (
        open_warehouse(pipeline, read_only(configured_databases(pipeline)), notify) as warehouse,
        warehouse.session() as session,
    ):
        return stop_on_ctrl_c(lambda: work(session, warehouse.catalog()), warehouse.interrupt)
