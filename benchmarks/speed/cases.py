"""Each case prepares a folder and gives a function that times one round of it."""

import json
import shutil
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import duckdb

from benchmarks.speed import dagster_scripts as scripts
from benchmarks.speed.peers import peer_bin
from benchmarks.speed.timing import Timings
from benchmarks.speed.workload import DATABASE, Workload, write, write_rocky_models

WIDE, DEEP = Workload(1000, 1000), Workload(50, 1_000_000)
HUGE, ORCHESTRATED, LOADED = Workload(10_000, 1000), Workload(200, 1000), Workload(2500, 10)
CHAIN = 2000
STARTS = 10  # in each round, because one hiccup is as long as a whole start

PYTHON = Path(sys.executable)
ROCKY = PYTHON.with_name("rocky")
CONTENT = ("--skip-unchanged", "--skip-evidence", "content")
_STATE = "models/.rocky-state.db"

Round = Callable[[], None]


@dataclass(frozen=True)
class Bench:
    folder: Path
    peers: Path
    timings: Timings

    def run(self, name: str | None, *command: object) -> str:
        return self.timings.run(name, self.folder, *command)

    def reset(self) -> None:
        """Only the raw tables: no model, no state and no cache."""
        for name in (".rocky", ".cache", "target"):
            shutil.rmtree(self.folder / name, ignore_errors=True)
        (self.folder / _STATE).unlink(missing_ok=True)
        shutil.copyfile(self.folder / "sources.duckdb", self.folder / DATABASE)

    def prepare(self, work: Workload, **settings: str) -> None:
        work.write_raw(self.folder / "sources.duckdb", **settings)
        work.write_floor(self.folder)

    def floor(self, name: str | None) -> None:
        self.reset()
        self.run(name, PYTHON, "floor.py")

    def rocky(self, name: str | None, *flags: str, **expected: int) -> None:
        result = json.loads(self.run(name, ROCKY, "run", *flags))
        done = Counter(built=len(result["materializations"]), skipped=result["tables_skipped"])
        assert done == Counter(expected), f"{name}: {done}"

    def checksum(self, table: str) -> object:
        with duckdb.connect(self.folder / DATABASE, read_only=True) as connection:
            return connection.sql(f"SELECT count(*), sum(hash(t)) FROM {table} AS t").fetchall()

    def editor(self, model: str) -> Round:
        """Each call changes the model's logic, and not its rows."""
        path, edits = self.folder / "models" / f"{model}.sql", count(1)
        text = path.read_text()

        def edit() -> None:
            path.write_text(f"{text} WHERE l.id > -{next(edits)}")

        return edit


def wide(bench: Bench) -> Round:
    bench.prepare(WIDE)
    WIDE.write_rocky(bench.folder)
    edit = bench.editor(WIDE.last)

    def round_() -> None:
        bench.floor("wide floor")
        expected = bench.checksum(WIDE.last)
        bench.reset()
        bench.run("wide compile", ROCKY, "compile")
        bench.reset()
        bench.rocky("wide full", built=WIDE.models)
        assert bench.checksum(WIDE.last) == expected
        bench.reset()
        bench.rocky("wide content", *CONTENT, built=WIDE.models)
        bench.rocky("wide unchanged", *CONTENT, skipped=WIDE.models)
        edit()
        deferred = ("--target", "dev", "--defer", "--defer-to-state", _STATE)
        bench.rocky("wide defer", "--model", WIDE.last, *deferred, built=1)
        assert bench.checksum(f"dev_main.{WIDE.last}") == expected

    return round_


def dbt(bench: Bench) -> Round:
    program = peer_bin(bench.peers, "dbt") / "dbt"
    bench.prepare(WIDE)
    WIDE.write_dbt(bench.folder)
    edit = bench.editor(WIDE.last)
    manifest = bench.folder / "target" / "manifest.json"
    # A folder for each target, so that both keep their partial parse, as a developer's would.
    development = ("--target", "dev", "--target-path", "target-dev")
    bench.run(None, program, "parse", *development)

    def round_() -> None:
        bench.reset()
        bench.run("dbt parse", program, "parse")
        bench.reset()
        assert f"PASS={WIDE.models} " in bench.run("dbt full", program, "run")
        write(bench.folder / "state", {"manifest.json": manifest.read_text()})
        modified = ("run", "--select", "state:modified+", "--state", "state")
        assert "Nothing to do" in bench.run("dbt unchanged", program, *modified)
        edit()
        deferred = ("run", "--select", WIDE.last, "--defer", "--state", "state", *development)
        assert "PASS=1 " in bench.run("dbt defer", program, *deferred)

    return round_


def sqlmesh(bench: Bench) -> Round:
    plan = (peer_bin(bench.peers, "sqlmesh") / "sqlmesh", "plan", "--auto-apply", "--no-prompts")
    bench.prepare(WIDE, storage_compatibility_version="v1.4.0")  # SQLMesh installs DuckDB 1.x
    WIDE.write_sqlmesh(bench.folder)
    bench.floor(None)
    expected = bench.checksum(WIDE.last)

    def round_() -> None:
        bench.reset()
        bench.run("sqlmesh full", *plan)
        assert bench.checksum(f"marts.{WIDE.last}") == expected
        assert "No changes" in bench.run("sqlmesh unchanged", *plan)

    return round_


def deep(bench: Bench) -> Round:
    bench.prepare(DEEP)
    DEEP.write_rocky(bench.folder)

    def round_() -> None:
        bench.floor("deep floor")
        expected = bench.checksum(DEEP.last)
        bench.reset()
        bench.rocky("deep content", *CONTENT, built=DEEP.models)
        bench.rocky("deep unchanged", *CONTENT, skipped=DEEP.models)
        assert bench.checksum(DEEP.last) == expected

    return round_


def dagster(bench: Bench) -> Round:
    work, peer = ORCHESTRATED, peer_bin(bench.peers, "dbt")
    other = Bench(bench.folder / "dbt", bench.peers, bench.timings)
    work.write_rocky(bench.folder)
    work.write_dbt(other.folder)
    for tool in (bench, other):
        tool.prepare(work)
    write(bench.folder, {"graph.json": json.dumps(work.graph())})

    def round_() -> None:
        bench.floor("dagster floor")
        bench.run("dagster bare", PYTHON, "-c", scripts.materializing(scripts.BARE, work.models))
        bench.reset()
        bench.run("dagster rocky", PYTHON, "-c", scripts.materializing(scripts.ROCKY, work.models))
        other.reset()
        other.run(None, peer / "dbt", "parse")  # a deployment ships its manifest
        program = scripts.materializing(scripts.DBT, work.models)
        other.run("dagster-dbt", peer / "python", "-c", program)
        assert bench.checksum(work.last) == other.checksum(work.last)

    return round_


def load(bench: Bench) -> Round:
    bench.prepare(LOADED)
    LOADED.write_rocky(bench.folder)
    write(bench.folder, {"graph.json": json.dumps(LOADED.graph())})

    def round_() -> None:
        bench.reset()
        bench.run("load bare", PYTHON, "-c", scripts.loading(scripts.BARE, LOADED.models))
        with duckdb.connect(bench.folder / DATABASE):  # held, as a run would hold it
            for name in ("load first", "load again"):
                bench.run(name, PYTHON, "-c", scripts.loading(scripts.ROCKY, LOADED.models))

    return round_


def huge(bench: Bench) -> Round:
    bench.prepare(HUGE)
    HUGE.write_rocky(bench.folder)
    bench.reset()
    bench.rocky("huge content", *CONTENT, built=HUGE.models)

    def round_() -> None:
        shutil.rmtree(bench.folder / ".rocky")
        bench.run("huge compile", ROCKY, "compile")
        bench.rocky("huge unchanged", *CONTENT, skipped=HUGE.models)

    return round_


def chain(bench: Bench) -> Round:
    links = {f"m{n}": f"SELECT n + 1 AS n FROM m{n - 1}" for n in range(1, CHAIN)}
    write_rocky_models(bench.folder, {"m0": "SELECT 1 AS n", **links})
    bench.rocky("chain content", *CONTENT, built=CHAIN)
    assert bench.checksum(f"m{CHAIN - 1}") == bench.checksum(f"(SELECT {CHAIN} AS n)")
    return lambda: bench.rocky("chain unchanged", *CONTENT, skipped=CHAIN)


def start(bench: Bench) -> Round:
    def round_() -> None:
        for _ in range(STARTS):
            bench.run("python", PYTHON, "-c", "pass")
            for flag in ("--version", "--help"):
                bench.run(flag, ROCKY, flag)

    return round_


CASES = {
    case.__name__: case for case in (start, wide, dbt, sqlmesh, deep, dagster, load, huge, chain)
}
