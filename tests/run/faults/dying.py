"""Runs `rocky` in a process of its own, which is killed on reaching a given step."""

import multiprocessing
import os
import signal
import sys
from importlib import import_module

from rocky_engine.adapters.duckdb.session import DuckDBSession
from rocky_engine.cli.main import main
from rocky_engine.run.execute.builder import Builder
from rocky_engine.run.execute.gating import Gate
from rocky_engine.state import journal


def die(*arguments):
    os.kill(os.getpid(), signal.SIGKILL)


def die_after(owner, name):
    original = getattr(owner, name)
    setattr(owner, name, lambda *arguments: die(original(*arguments)))


def die_before(owner, name):
    setattr(owner, name, die)


def die_with_a_hot_journal():
    save = journal.save_histories

    def save_and_spill(connection, histories):
        save(connection, histories)
        # SQLite keeps a small transaction in memory. Outgrowing the cache puts it in the file.
        connection.exec_driver_sql("PRAGMA cache_size = 1")
        connection.exec_driver_sql("CREATE TABLE filler AS SELECT randomblob(1000000) AS bytes")
        die()

    journal.save_histories = save_and_spill


def die_before_the_status():
    journal.Journal.finish = lambda self, *_: die(self.flush())


def die_before_statement(start):
    execute = DuckDBSession.execute

    def dying(session, sql):
        if sql.startswith(start):
            os.kill(os.getpid(), signal.SIGKILL)
        return execute(session, sql)

    DuckDBSession.execute = dying


STEPS = {
    "probed": lambda: die_after(Gate, "evaluate"),
    "old_rows_deleted": lambda: die_before_statement("INSERT INTO"),
    "written": lambda: die_before(DuckDBSession, "stamp"),
    "stamped": lambda: die_after(DuckDBSession, "stamp"),
    "committed": lambda: die_after(Builder, "build"),
    "before_state": lambda: die_before(journal, "save_histories"),
    "during_state": die_with_a_hot_journal,
    "before_status": die_before_the_status,
}

# Imports take most of a short command's time. Each child is forked from a server that has them.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload([__name__, "rocky_engine.cli.commands.run", "pytest"])


def kill_at(project, step, *arguments):
    """`step` is one of `STEPS`, or the full name of a function. The default command is `run`."""
    settings = (project.root, dict(os.environ), step, arguments or ["run"])
    process = _FORKS.Process(target=_run_until_killed, args=settings, daemon=True)
    process.start()
    try:
        process.join(120)
        assert process.exitcode == -signal.SIGKILL
    finally:
        process.kill()


def _run_until_killed(folder, environment, step, arguments):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    if step in STEPS:
        STEPS[step]()
    else:
        module, _, name = step.rpartition(".")
        die_before(import_module(module), name)
    sys.argv[1:] = arguments
    main()
