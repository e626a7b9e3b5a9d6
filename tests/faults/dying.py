"""`python dying.py STEP ARGUMENTS...` is `rocky ARGUMENTS...`, killed on reaching STEP."""

import os
import signal
import sys

from rocky_engine.cli.main import main
from rocky_engine.run.judge import Judge
from rocky_engine.run.step import Step
from rocky_engine.state import journal
from rocky_engine.strategies import staging
from rocky_engine.warehouse.duckdb.session import DuckDBSession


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


STEPS = {
    "probed": lambda: die_after(Judge, "judge"),
    "old_rows_deleted": lambda: die_before(staging, "insert"),
    "written": lambda: die_before(DuckDBSession, "stamp"),
    "stamped": lambda: die_after(DuckDBSession, "stamp"),
    "committed": lambda: die_after(Step, "_build"),
    "before_state": lambda: die_before(journal, "save_histories"),
    "during_state": die_with_a_hot_journal,
    "before_status": die_before_the_status,
}

if __name__ == "__main__":
    STEPS[sys.argv.pop(1)]()
    main()
