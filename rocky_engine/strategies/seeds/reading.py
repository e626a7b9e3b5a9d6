"""Puts a seed's file into a table. It is read and typed here, so it is the same on any server."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from rocky_engine.adapters.capabilities import Capability
from rocky_engine.adapters.facts import TypedColumn
from rocky_engine.adapters.interface import Session
from rocky_engine.adapters.scratch import scratch_session
from rocky_engine.errors import ProjectError
from rocky_engine.model.seed import Seed
from rocky_engine.strategies.seeds.columns import typed_query
from rocky_engine.strategies.seeds.contents import file_digest
from rocky_engine.strategies.seeds.sheet import staged_sheet
from rocky_engine.strategies.upload import uploaded


def load_file(
    session: Session, seed: Seed, warn: Callable[[str], None], wanted: str | None = None
) -> str:
    """Replace the seed's table, and return the `file_digest` of the text that was loaded.

    If a digest is `wanted`, any other text is refused before the table is touched.
    """
    with (
        nullcontext(session)
        if session.can(Capability.LOCAL_FILES)
        else scratch_session() as reader,
        TemporaryDirectory(prefix="rocky-seed-") as folder,
    ):
        if reader is not session:
            reader.execute("SET TimeZone = 'UTC'")
        copy = Path(folder, "seed.csv")
        digest = file_digest(seed, copy_to=copy)
        if wanted not in (None, digest):
            hint = "to publish the edit, materialize the seed yourself"
            raise ProjectError("the file was edited as the run started", hint=hint, file=seed.file)
        with staged_sheet(reader, seed, copy, warn) as sheet:
            query = typed_query(reader, seed, sheet, warn)
            existing = session.find(seed.target)
            refusal = partial(_unsendable, seed, session.dialect.name)
            is_local = reader is session
            with (
                nullcontext(query)
                if is_local
                else uploaded(reader, query, session, refusal) as rows
            ):
                session.replace_table(seed.target, rows, existing)
    return digest


def _unsendable(seed: Seed, warehouse: str, column: TypedColumn) -> ProjectError:
    return ProjectError(
        f"column {column.name} is {column.type}, which cannot go to {warehouse}",
        hint=f"make it VARCHAR in {seed.sidecar}, and cast it in a model",
        file=seed.file,
    )
