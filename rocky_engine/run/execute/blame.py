"""Says which file and line a failed build is to be blamed on."""

from contextlib import suppress
from itertools import islice

from rocky_engine.adapters.interface import Session
from rocky_engine.errors import BuildError, WarehouseError
from rocky_engine.model.blame import origin_of
from rocky_engine.model.model import Model
from rocky_engine.model.render import standalone_sql
from rocky_engine.places import Place, SourceFile, place_in
from rocky_engine.run.plan.context import RunContext
from rocky_engine.run.plan.planner import Plan


def blame(
    run: RunContext, session: Session, name: str, error: WarehouseError | BuildError
) -> tuple[Model, Place]:
    """Return the model at fault, which may be an ephemeral one inside `name`, and the place."""
    spec = run.plan.graph.models[name].spec
    is_classified = run.plan.graph.manifest.adapter.hides_values()
    if spec.seed:
        return spec, Place(spec.file, error.line) if is_classified else _in_seed(spec, error.line)
    culprit, place = _in_sql(run.plan, session, spec, error)
    return culprit, place.without_literals() if is_classified else place


def _in_sql(
    plan: Plan, session: Session, spec: Model, error: WarehouseError | BuildError
) -> tuple[Model, Place]:
    if isinstance(error, BuildError) or error.is_outage or spec.follows:
        return spec, spec.place_of(error.key)
    table = plan.destination.tables[spec.name]
    parts = plan.renderer.parts(spec.name, table)
    if error.at and (found := origin_of(error.at, parts)):
        return found[0], place_in(found[0].file, found[1])
    # With no line to go by, an ephemeral model is at fault if it fails alike on its own. The two
    # messages may differ, since a server's can quote the statement.
    for part, _ in parts[:-1]:
        try:
            session.output_names(standalone_sql(part, plan.renderer.sql(part.name, table)))
        except WarehouseError as own:
            if own.kind is error.kind:
                return part, place_in(part.file)
    return spec, place_in(spec.file)


def _in_seed(seed: Model, line: int | None) -> Place:
    with suppress(OSError), seed.path.open(encoding="utf-8-sig", errors="replace") as file:
        for text in islice(file, line - 1, line) if line else ():
            return Place(seed.file, line, SourceFile.of(seed.file, text).place(1).text)
    return Place(seed.file, line)
