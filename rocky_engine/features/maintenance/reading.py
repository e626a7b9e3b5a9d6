"""Opens a warehouse for a command that only measures it."""

from collections.abc import Callable
from typing import TypeVar

from rocky_engine.adapters.databases import read_only
from rocky_engine.adapters.facts import CatalogSnapshot
from rocky_engine.adapters.interface import Session
from rocky_engine.adapters.interruption import stop_on_ctrl_c
from rocky_engine.loaders.pipeline import Pipeline

T = TypeVar("T")
Notify = Callable[[str], None]


def read(pipeline: Pipeline, notify: Notify, work: Callable[[Session, CatalogSnapshot], T]) -> T:
    with (
        pipeline.adapter.open(read_only(pipeline.adapter.databases), notify) as warehouse,
        warehouse.session() as session,
    ):
        return stop_on_ctrl_c(lambda: work(session, warehouse.catalog()), warehouse.interrupt)
