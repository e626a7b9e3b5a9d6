"""`rocky state reconcile-watermark`: sets the stored watermarks from the tables themselves."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime

from rocky_engine.documents import Document, Value
from rocky_engine.errors import RunRefused, did_you_mean
from rocky_engine.governance.classification import classifier_of
from rocky_engine.loaders.load import compile_pipeline
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.loaders.replication.discovery import discovered, reading
from rocky_engine.loaders.replication.models import candidates
from rocky_engine.model.model import Model
from rocky_engine.sql.names import fold
from rocky_engine.state.address import StoreAddress
from rocky_engine.state.store import StoreAbsent, open_store, read_store
from rocky_engine.state.watermarks import list_watermarks, set_watermarks
from rocky_engine.strategies.replicas import newest


class Reconciled(Value):
    table: str
    previous: datetime | None
    target_max: datetime | None
    watermark: datetime | None  # None: cleared


class ReconcileReport(Document):
    command: str = "state-reconcile-watermark"
    pipeline: str
    dry_run: bool
    watermarks: tuple[Reconciled, ...]


def reconcile(
    pipeline: Pipeline,
    state_path: StoreAddress,
    tables: Sequence[str],
    on_wait: Callable[[str], None],
    *,
    dry_run: bool,
) -> ReconcileReport:
    """Set the watermarks of `tables`, or else of all that are incremental or have a watermark."""
    pipeline.require_replication("a watermark")
    pipeline = discovered(pipeline, on_wait, remember=not dry_run)
    models = (table.model() for table in candidates(pipeline) if table.is_enabled)
    copies = {str(model.target): model for model in models if model.strategy.appending}
    stored = {}
    with suppress(StoreAbsent), read_store(state_path) as store:
        stored = {
            e.table: e.last_value for e in list_watermarks(store) if e.pipeline == pipeline.name
        }
    known = {fold(name): name for name in (*stored, *copies)}
    for name in tables:
        if fold(name) not in known:
            raise RunRefused(
                f"{name} is not an incremental copy of the pipeline {pipeline.name}",
                hint=did_you_mean(name, known.values(), "write it as catalog.schema.table"),
            )
    found: dict[str, datetime | None] = {}
    hidden = _classified(pipeline, copies)
    stored = {name: value for name, value in stored.items() if name not in hidden}
    with reading(pipeline, on_wait) as session:
        for name in sorted({known[fold(table)] for table in tables or known}):
            model = None if name in hidden else copies.get(name)
            exists = model is not None and session.find(model.target) is not None
            found[name] = newest(session, model, model.target) if model and exists else None
    if not dry_run:
        with open_store(state_path) as store:
            set_watermarks(store, pipeline.name, found)
    return ReconcileReport(
        pipeline=pipeline.name,
        dry_run=dry_run,
        watermarks=tuple(
            Reconciled(table=name, previous=stored.get(name), target_max=value, watermark=value)
            for name, value in found.items()
        ),
    )


def _classified(pipeline: Pipeline, copies: Mapping[str, Model]) -> set[str]:
    """Return the tables whose timestamp is classified, and so is never stored as a watermark."""
    if not (copies and pipeline.project.config.mask_policy.tags):
        return set()
    tags = classifier_of(compile_pipeline(pipeline, {}, require_values=False)).with_inputs()
    return {
        name
        for name, model in copies.items()
        if tags.hides(tags.of(model.target).of(str(model.strategy.dated_by)))
    }
