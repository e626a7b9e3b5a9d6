"""Random histories, played through `rocky run --skip-unchanged` and through `dbt build`.

DBT_HISTORIES, DBT_HISTORY_RUNS and DBT_HISTORY_SEED lengthen or vary them.
"""

import os
from collections import Counter
from random import Random

import pytest

from tests.dbt import project
from tests.dbt.twins import reused

FIRST_SEED = int(os.environ.get("DBT_HISTORY_SEED", "1"))
HISTORIES = int(os.environ.get("DBT_HISTORIES", "1"))
RUNS = int(os.environ.get("DBT_HISTORY_RUNS", "4"))

SELECTIONS = ("totals+", "+labelled", "staged", "merged+ history", "resource_type:test", "+last")


class History:
    def __init__(self, twins, seed):
        self.twins, self.random = twins, Random(seed)
        self.window = self._window(1)
        self.edited = set()
        self.counts = Counter()

    def start(self):
        self.twins.sql(project.DATA)
        for name in project.FILES:
            self._write(name, lambda choices: choices[0])
        self.twins.run(*self.window)

    def step(self):
        changes = [self.data, self.edit, self.undo, self.by_hand, self.plain_dbt, self.move_window]
        for change in self.random.choices(changes, [5, 4, 3, 3, 1, 1], k=self.random.randrange(4)):
            change()
        flags = [*self.window, *self._flags()]
        [ours] = self.random.choices([["--skip-unchanged"], []], [12, 1])
        print("run", *ours, *flags)
        answer = self.twins.run(*flags, ours=ours, fails=None)
        self.counts.update(runs=1, built=len(answer.built), failed=answer.code != 0)
        self.counts.update(skipped=len(answer.skipped) if ours else 0, reused=len(reused(answer)))
        if answer.code and self.random.random() < 0.5:
            self.repair()

    def repair(self):
        """A failure holds back all below it, so most must not last."""
        while self.edited:
            self.undo()
        self._sql(project.REPAIR)

    def data(self):
        self._sql(self.random.choice(project.CHANGES))

    def by_hand(self):
        tables = self.twins.ours.sql("SELECT table_name FROM duckdb_tables()")
        names = [name for name in project.BY_HAND if (name,) in tables]
        self._sql(project.BY_HAND[self.random.choice(names)])

    def edit(self):
        name = self.random.choice([name for name, text in project.FILES.items() if "|" in text])
        self.edited.add(name)
        self._write(name, self.random.choice)

    def undo(self):
        if self.edited:
            name = self.random.choice(sorted(self.edited))
            self.edited.remove(name)
            self._write(name, lambda choices: choices[0])

    def plain_dbt(self):
        """Plain dbt builds some of both copies, behind Rocky's back."""
        flags = [*self.window, "--select", self.random.choice(SELECTIONS), "--vars", "least: 12"]
        print("dbt build", *flags)
        for copy in self.twins.both:
            copy.dbt("build", "--quiet", *flags)

    def move_window(self):
        self.window = self._window(self.random.choice([1, 2]))

    def _flags(self):
        choose = self.random.choice
        options = {
            (): 14,
            ("--select", choose(SELECTIONS)): 3,
            ("--exclude", choose(SELECTIONS)): 2,
            ("--vars", choose(["audit: 1", "audit: 2", "least: 25"])): 2,
            ("--full-refresh",): 1,
            ("--store-failures",): 0.5,
            ("--empty",): 0.5,
        }
        [flags] = self.random.choices([*options], [*options.values()])
        return [*flags, "--threads", choose("124")]

    def _window(self, month):
        return ("--event-time-start", f"2026-{month:02}-01", "--event-time-end", "2026-03-01")

    def _write(self, name, choose):
        text = project.text_of(name, choose)
        print("write", name, repr(text))
        self.twins.write(name, text)

    def _sql(self, template):
        sql = template.format(n=self.random.randint(1, 3), name=self.random.choice("abc"))
        print(sql)
        self.twins.sql(sql)


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + HISTORIES))
def test_tables_and_statuses_equal_those_of_plain_dbt_after_every_run(twins, seed):
    history = History(twins, seed)
    history.start()
    for _ in range(RUNS):
        history.step()
    print("COUNTS", dict(history.counts))
    assert history.counts["skipped"] >= RUNS
    assert history.counts["reused"]
