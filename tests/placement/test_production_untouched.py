"""No redirected or deferred command changes production, whatever has been edited.

Each seed plays one history of edits and commands. After every command, all that production had
is compared with what it was: rows, definitions, stamps, sequences, Delta files, baselines, and
the tables that its store would have others defer to.
"""

import random
import shutil

import pytest

from rocky_engine.state.baselines import load_histories
from rocky_engine.state.ledger import Ledger
from rocky_engine.state.store import read_store
from tests.adapters.delta.support import files_in, on_delta
from tests.features.branches.support import commit
from tests.harness import EPHEMERAL, INCREMENTAL, ORDERS, VIEW, opened

SEEDS, COMMANDS = range(3), 14

CONFIG = """
[targets.laptop]
path = "laptop.duckdb"
[targets.flat]
schema = "flat"
[targets.onto_production]
schema = "prod"
[targets.onto_finance]
schema = "finance"
[mask]
pii = "redact"
[mask.dev]
pii = "none"
[classifications]
masked_schema = "masked"
"""
OTHERS = """
    CREATE SEQUENCE raw.ticket;
    CREATE MACRO draw() AS nextval('raw.ticket');
    CREATE VIEW raw.numbered AS SELECT draw() AS n;
    CREATE SCHEMA finance;
    CREATE TABLE finance.base AS SELECT 99 AS id;
"""
SEED = 'pre_hook = ["DELETE FROM raw.orders WHERE id > 2"]\n[target]\nschema = "seeds"\n'
DAILY = '[strategy]\ntype = "time_interval"\ntime_column = "updated_at"\ngranularity = "day"\n'
KEYED = '[strategy]\ntype = "{}"\n{} = ["id"]\n'
SIDECARS = {
    "base": "",
    "inlined": EPHEMERAL,
    "shown": VIEW,
    "appended": INCREMENTAL,
    "merged": KEYED.format("merge", "unique_key"),
    "swapped": KEYED.format("delete_insert", "partition_by"),
    "history": KEYED.format("snapshot", "unique_key") + 'check_cols = "all"\n',
    "daily": DAILY,
    "on_delta": on_delta("lake"),
    "people": '[classification]\ncustomer = "pii"\n',
}
PARENTS = {"base": "raw.orders", "shown": "inlined", "merged": "shown", "history": "appended"}
WITH_ROWS = ("prod.", "raw.", "seeds.", "finance.")  # production's schemas with tables
STORED = [*(name for name in SIDECARS if name != "inlined"), "codes"]
AMOUNTS = ("-amount", "amount + 1", "0", "amount * (FROM codes)", "error('a draft')::INTEGER")
SEQUENCES = ("nextval('raw.ticket')", "draw()", "(FROM raw.numbered)")
REDIRECTIONS = (
    *(("--target", name) for name in ("dev", "laptop", "flat", "onto_production", "onto_finance")),
    ("--target", "dev"),
    ("--branch", "fix"),
    ("--shadow",),
    *(("--shadow", "--shadow-schema", schema) for schema in ("trial", "prod", "finance")),
)


def write_model(project, name, amount="amount", sidecar=None):
    window = "WHERE updated_at >= @start_date AND updated_at < @end_date" if name == "daily" else ""
    parent = PARENTS.get(name, "base")
    sql = f"SELECT id, customer, {amount} AS amount, updated_at FROM {parent} {window}"
    project.model(name, sql, SIDECARS[name] if sidecar is None else sidecar)


def configure_schema(project, schema):
    """`WHERE` makes the configured schemas a developer's."""
    project.write("models/_defaults.toml", f'[target]\nschema = "${{WHERE:-{schema}}}"\n')


@pytest.fixture
def project(project):
    project.configure(CONFIG)
    project.sql(ORDERS + OTHERS)
    project.write("seeds/codes.csv", "n\n1\n")
    project.write("seeds/codes.toml", SEED)
    configure_schema(project, "prod")
    for name in SIDECARS:
        write_model(project, name)
    project.run("--skip-unchanged", "--partition", "2026-01-01")
    # A rebuild of any table would now show, and so would the seed's hook.
    project.sql("INSERT INTO raw.orders VALUES (3, 'c', 30, '2026-01-01 12:00:00')")
    project.sql("UPDATE raw.orders SET amount = amount + 1")
    project.command("branch", "create", "fix")
    shutil.copy(project.state, project.root / "production.db")
    commit(project.root)
    return project


def contents(project):
    """Everything in the warehouse and the store, by name."""
    objects = """
        SELECT schema_name || '.' || table_name, sql, comment FROM duckdb_tables() WHERE {here}
        UNION ALL
        SELECT schema_name || '.' || view_name, sql, comment FROM duckdb_views() WHERE {here}
    """.format(here="database_name = 'shop' AND NOT internal")
    with opened(project.database) as connection:
        found = {name: rest for name, *rest in connection.execute(objects).fetchall()}
        for name, facts in found.items():
            if facts[0].startswith("CREATE TABLE") and name.startswith(WITH_ROWS):
                facts.append(connection.execute(f"FROM {name} ORDER BY ALL").fetchall())
        found["sequences"] = connection.execute(
            "SELECT sql, last_value FROM duckdb_sequences() WHERE database_name = 'shop'"
        ).fetchall()
    with read_store(project.state) as store:
        found |= load_histories(store)
        found["records"] = [Ledger(store).production_table(name) for name in STORED]
    return found | {"Delta files": files_in(project.root / "lake")}


class History:
    def __init__(self, project, seed, monkeypatch):
        self._project, self._random, self._monkeypatch = project, random.Random(seed), monkeypatch
        self._production = contents(project)
        self.played, self.successes = [], 0

    def edit(self):
        project, draw = self._project, self._random
        for name in SIDECARS:
            write_model(project, name)
        name = draw.choice(list(SIDECARS))
        amount = draw.choice(SEQUENCES if self._chance(0.15) else AMOUNTS)
        # Without its settings, a model loses its strategy or its masked view.
        write_model(project, name, amount, "" if self._chance(0.2) and name != "daily" else None)
        project.write("seeds/codes.csv", f"n\n{draw.randrange(1, 4)}\n")
        # Production's tables stay where they are, and their names are free for a target to take.
        schema = "marts" if self._chance(0.15) else "prod"
        configure_schema(project, schema)
        self.played.append(f"{name} has {amount}, and the schema is {schema}")

    def command(self):
        self._monkeypatch.delenv("WHERE", raising=False)
        kinds = (self._redirected, self._deferred, self._in_own_schemas, self._preview)
        self._random.choices(kinds, weights=(6, 6, 3, 1))[0]()

    def _redirected(self):
        flags = [*self._random.choice(REDIRECTIONS)]
        if self._chance(0.6):
            flags += [*self._selection(), *(self._deferral() if self._chance(0.6) else ())]
        self._run(flags)

    def _deferred(self):
        self._run([*self._selection(), *self._deferral()])

    def _in_own_schemas(self):
        self._monkeypatch.setenv("WHERE", "mine")
        flags = [*self._selection(), *self._deferral(is_named=True)]
        own = ("--state-path", self._project.root / "mine.db")
        self._run(flags, store=own if self._chance(0.5) else ())

    def _preview(self):
        self._call("preview", "create", "--base", "main", "--name", "pr")

    def _selection(self):
        draw = self._random
        if self._chance(0.2):
            return ["--select", "base+"]
        names = draw.sample(STORED, draw.randrange(1, 4))
        return [word for name in names for word in ("--select", draw.choice(("", "+")) + name)]

    def _deferral(self, is_named=False):
        root = self._project.root
        state = ("--defer-to-state", root / "production.db")
        forms = [("--defer-to", "prod"), state, (*state, "--select", "state:modified+")]
        forms += [(*state, "--defer-database", self._project.database)]
        forms += [] if is_named else [(), ()]
        return ["--defer", *self._random.choice(forms)]

    def _run(self, flags, store=()):
        extras = ("--adopt", "--full-refresh", "--skip-unchanged", "--env=dev")
        flags = [*flags, "--partition", "2026-01-01", *(e for e in extras if self._chance(0.35))]
        if self._chance(0.2):
            planned = self._call(*store, "plan", *flags)
            if planned.code:
                return
            answer = self._call(*store, "apply", planned.json["plan_id"])
        else:
            answer = self._call(*store, "run", *flags)
        self.successes += answer.code == 0
        if answer.code and answer.stdout and answer.json.get("run_id"):
            self.edit()
            if self._chance(0.5):
                self._monkeypatch.delenv("WHERE", raising=False)
            self._call(*store, "run", "--resume-latest")

    def _call(self, *arguments):
        answer = self._project.command(*arguments)
        self.played.append(f"rocky {' '.join(map(str, arguments))}: {answer.stderr[-200:]}")
        assert answer.code != 2 or answer.stdout, f"bad usage: {self.played[-1]}"
        now = contents(self._project)
        changed = [name for name, was in self._production.items() if now.get(name) != was]
        added = (name for name in now.keys() - self._production.keys() if "shadow" not in name)
        changed += [name for name in added if name.startswith((*WITH_ROWS, "masked."))]
        assert not changed, "\n".join([f"{changed} changed after:", *self.played])
        return answer

    def _chance(self, probability):
        return self._random.random() < probability


@pytest.mark.parametrize("seed", SEEDS)
def test_no_development_command_changes_production(project, seed, monkeypatch):
    history = History(project, seed, monkeypatch)
    for _ in range(COMMANDS):
        history.edit()
        history.command()
    # A history of refusals alone would prove little.
    assert history.successes >= COMMANDS // 4, "\n".join(history.played)
