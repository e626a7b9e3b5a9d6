"""Puts a seed's file into a table."""

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

from rocky_engine.adapters.capabilities import Capability
from rocky_engine.adapters.interface import Session
from rocky_engine.adapters.scratch import scratch_session
from rocky_engine.model.seed import Seed
from rocky_engine.strategies.seeds.columns import typed_query
from rocky_engine.strategies.seeds.sheet import staged_sheet
from rocky_engine.strategies.seeds.snapshot import file_digest
from rocky_engine.strategies.seeds.upload import upload


def load_file(session: Session, seed: Seed, warn: Callable[[str], None]) -> str:
    """Replace the seed's table, and return the `file_digest` of the text that was loaded."""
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
        with staged_sheet(reader, seed, copy, warn) as sheet:
            query = typed_query(reader, seed, sheet, warn)
            if reader is session:
                session.replace_table(seed.target, query, session.find(seed.target))
            else:
                upload(reader, query, session, seed, session.find(seed.target))
    return digest
