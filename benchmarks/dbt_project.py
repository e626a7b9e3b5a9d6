"""Runs a dbt project through `rocky run` and through `dbt build`, and compares tables and times.

    python -m benchmarks.dbt_project FOLDER [--seed-first]
    python -m benchmarks.dbt_project --models 200 --rows 1000000

Each tool gets a copy of the folder, whose profiles.yml must name a DuckDB file inside it. Without a
folder, the project is a generated one. It exits with 1 if any table differs.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import duckdb

from benchmarks.speed.timing import ENVIRONMENT
from rocky_engine import api
from rocky_engine.sql.names import literal, quote

BIN = Path(sys.executable).parent
COMMANDS = {
    "dbt": [BIN / "dbt", "build", "--no-send-anonymous-usage-stats"],
    "rocky": [BIN / "rocky", "run", "--skip-unchanged", "--output", "json"],
}
CHAIN = 10  # the generated models come in chains of this length


def generate(root, models, rows):
    (root / "models").mkdir(parents=True)
    (root / "dbt_project.yml").write_text(
        "name: generated\nprofile: generated\nmodels: {+materialized: table}\n"
    )
    (root / "profiles.yml").write_text(
        "generated: {target: prod, outputs: {prod: {type: duckdb, path: db.duckdb, threads: 4}}}\n"
    )
    (root / "models/sources.yml").write_text("sources: [{name: raw, tables: [{name: events}]}]\n")
    for n in range(models):
        parent = f"ref('m{n - 1}')" if n % CHAIN else "source('raw', 'events')"
        (root / f"models/m{n}.sql").write_text(
            f"select id, kind, label, (amount * 3 + {n}) % 99991 as amount from {{{{ {parent} }}}}"
        )
    with duckdb.connect(root / "db.duckdb") as connection:
        connection.execute(
            "CREATE SCHEMA raw; CREATE TABLE raw.events AS SELECT i AS id, i % 97 AS kind, "
            f"'customer ' || hash(i) % 50000 AS label, i * 7919 % 100000 AS amount "
            f"FROM range({rows}) AS r(i)"
        )


def timed(command, root):
    started = time.perf_counter()
    done = subprocess.run(command, cwd=root, env=ENVIRONMENT, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command[0].name} failed in {root}:\n{(done.stdout + done.stderr)[-2000:]}")
    return time.perf_counter() - started, done.stdout


def contents(database):
    """Each table and view, with its columns and a checksum of its rows."""
    with duckdb.connect(database, read_only=True) as connection:
        connection.execute(f"SET file_search_path = {literal(str(database.parent))}")
        names = connection.execute("SELECT table_schema, table_name FROM information_schema.tables")
        found = {}
        for name in names.fetchall():
            columns = [row[:2] for row in connection.execute(f"DESCRIBE {quote(*name)}").fetchall()]
            # A parallel sum of floats differs from run to run in its last bits.
            values = ", ".join(
                f"CAST({quote(column)} AS FLOAT)" if kind == "DOUBLE" else quote(column)
                for column, kind in sorted(columns)
            )
            rows = connection.execute(f"SELECT count(*), sum(hash({values})) FROM {quote(*name)}")
            found[".".join(name)] = (sorted(columns), rows.fetchall())
        return found


def compare(folder, scratch, rounds, seeds_first):
    roots = {tool: shutil.copytree(folder, scratch / tool) for tool in COMMANDS}
    pipeline = api.load(roots["rocky"]).pipeline()
    database, models = pipeline.adapter.database, pipeline.dbt_project.nodes
    if not (database and database.is_relative_to(roots["rocky"].resolve())):
        sys.exit("its profile must name a DuckDB file inside the folder, so that a copy is written")
    file = database.relative_to(roots["rocky"].resolve())
    for root in roots.values():
        timed([BIN / "dbt", "seed" if seeds_first else "parse", COMMANDS["dbt"][-1]], root)

    seconds = {tool: [] for tool in COMMANDS}
    different = set()
    for _ in range(1 + rounds):
        for tool, root in roots.items():
            took, printed = timed(COMMANDS[tool], root)
            seconds[tool].append(took)
        theirs, ours = (contents(root / file) for root in roots.values())
        different |= {name for name in {*theirs, *ours} if theirs.get(name) != ours.get(name)}

    names = {node.name for node in models if node.kind == "model"}
    decisions = json.loads(printed)["model_decisions"]
    skipped = sum(d["decision"] == "skip" and d["model"] in names for d in decisions)
    print(f"Equal after every run: {len(theirs) - len(different)} of {len(theirs)} relations")
    for name in sorted(different):
        print(f"  differs: {name}")
    print(f"Skipped: {skipped} of {len(names)} models ({skipped / max(len(names), 1):.0%})")
    for case, runs in {"First build": slice(1), "Nothing changed": slice(1, None)}.items():
        dbt, rocky = (median(times[runs]) for times in seconds.values())
        print(f"{case}: dbt {dbt:.1f} s, rocky {rocky:.1f} s, {rocky / dbt:.2f}")
    return 1 if different else 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--seed-first", action="store_true", help="run `dbt seed` beforehand")
    parser.add_argument("--rounds", type=int, default=3, help="runs with nothing changed")
    parser.add_argument("--models", type=int, default=200, help="of the generated project")
    parser.add_argument("--rows", type=int, default=1_000_000, help="in each of its models")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if arguments.folder and not (arguments.folder / "profiles.yml").is_file():
        parser.error("the folder must hold a dbt project with its profiles.yml")
    if any(name.endswith("PROFILES_DIR") for name in os.environ):
        parser.error("unset DBT_PROFILES_DIR, so that the folder's own profile is used")
    with tempfile.TemporaryDirectory() as name:
        scratch, folder = Path(name), arguments.folder
        if folder is None:
            generate(folder := scratch / "generated", arguments.models, arguments.rows)
        return compare(folder, scratch, arguments.rounds, arguments.seed_first)


if __name__ == "__main__":
    sys.exit(main())
