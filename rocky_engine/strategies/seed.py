"""Loads a seed's file as its table, between its hooks."""

from rocky_engine.adapters.facts import Stamp
from rocky_engine.adapters.interface import Session
from rocky_engine.errors import BuildError, ProjectError
from rocky_engine.model.strategy import SeedLoad
from rocky_engine.strategies.job import Job, Written
from rocky_engine.strategies.seeds.hooks import run_hooks
from rocky_engine.strategies.seeds.reading import load_file


def write(session: Session, job: Job, strategy: SeedLoad, stamp: Stamp) -> Written:
    assert job.seed_for is not None
    seed = job.seed_for(job.table)
    # The real stamp covers what the hooks do, so on a server a pending one stands till then.
    with session.writing(job.table, None, stamp.pending()):
        try:
            run_hooks(session, seed, "pre_hook")
            loaded = load_file(session, seed, lambda text: job.warn(f"{seed.file}: {text}"))
            run_hooks(session, seed, "post_hook")
        except ProjectError as error:
            raise BuildError(error.message, hint=error.hint, line=error.line) from None
        session.stamp(job.table, "table", stamp)
        # Reading the file takes many statements, and an interrupt between two of them is lost.
        if job.cancel and job.cancel.is_set():
            raise BuildError("interrupted")
        # If the file was edited since it was hashed, the keys do not describe these rows.
        return Written(rows=session.scan(job.table).rows, settled=loaded == strategy.contents)
