"""Times sliced builds against whole ones, as whole processes, and checks what each leaves.

    python -m benchmarks.slices --rows 10000000 --rounds 3 --dbt .peers/dbt/bin/dbt

Five chained models (a filter, a join, a window and two aggregates) read one year of events. A *full
build* is the same run with `slices = "off"`. It exits with 1 if a table of Rocky's is wrong.
"""

import argparse
import json
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import duckdb

from benchmarks.speed.timing import ENVIRONMENT

ROCKY = Path(sys.executable).with_name("rocky")
SOURCES = """
    CREATE SCHEMA landed;
    CREATE TABLE landed.events AS
    SELECT i AS id, TIMESTAMP '2026-01-01' + to_microseconds(i * (31536000000000 // {rows})) AS ts,
        CAST(hash(i) % 100000 AS INTEGER) AS customer_id,
        CAST(hash(i, 1) % 100000 / 100 AS DECIMAL(10, 2)) AS amount,
        ['paid', 'shipped', 'returned', 'test'][1 + CAST(hash(i, 2) % 31 // 10 AS INT)] AS status
    FROM range({rows}) AS r(i) {order};
    CREATE TABLE landed.customers AS
    SELECT CAST(i AS INT) AS customer_id, 'region ' || i % 20 AS region FROM range(100000) AS r(i)
"""
# Each model's parent, the column that dates it, and its query.
MODELS = {
    "orders": (
        "landed.events",
        "day",
        "SELECT id, CAST(ts AS DATE) AS day, customer_id, amount FROM {} WHERE status <> 'test'",
    ),
    "located": (
        "orders",
        "day",
        "SELECT o.*, region FROM {} AS o JOIN landed.customers USING (customer_id)",
    ),
    "ranked": (
        "located",
        "day",
        "SELECT *, rank() OVER (PARTITION BY day, region ORDER BY amount DESC) AS place FROM {}",
    ),
    "daily": (
        "ranked",
        "day",
        "SELECT day, region, count(*) AS orders, sum(amount) AS amount, "
        "sum(amount) FILTER (place <= 10) AS top FROM {} GROUP BY ALL",
    ),
    "monthly": (
        "daily",
        "month",
        "SELECT date_trunc('month', day) AS month, region, sum(amount) AS n FROM {} GROUP BY ALL",
    ),
}
TWO_ROWS = """
    UPDATE landed.events SET amount = amount + 1, status = 'paid' WHERE id = {rows} // 7 + {round};
    INSERT INTO landed.events VALUES ({rows} + {round}, '2026-09-03 12:00', 7, 19.99, 'paid')
"""
EVERY_DAY = "UPDATE landed.events SET amount = amount + 1 WHERE id % ({rows} // 3650) = 0"
CHANGES = {"One correction and one late row": TWO_ROWS, "A change to every day": EVERY_DAY}
FIRST = "First build"


@dataclass(frozen=True)
class Project:
    name: str
    root: Path
    command: tuple[str, ...]
    sources: str = "wh.duckdb"  # the file that has them

    def change(self, statements: str) -> None:
        with duckdb.connect(self.root / self.sources) as connection:
            connection.execute(statements)

    def run(self) -> tuple[float, float]:
        """Return the wall time and the CPU time of one run."""
        started, before = time.perf_counter(), _cpu_seconds()
        subprocess.run(
            self.command, cwd=self.root, env=ENVIRONMENT, capture_output=True, check=True
        )
        return time.perf_counter() - started, _cpu_seconds() - before

    def is_right(self) -> bool:
        """Return whether each table has the rows that its query gives from its parent."""
        totals = "SELECT count(*), sum(hash(found)) FROM {} AS found"
        with duckdb.connect(self.root / "wh.duckdb", read_only=True) as connection:
            if is_attached := self.sources != "wh.duckdb":
                connection.execute(f"ATTACH '{self.root / self.sources}' (READ_ONLY)")
            return all(
                connection.execute(totals.format(name)).fetchall()
                == connection.execute(totals.format(f"({sql})")).fetchall()
                for name, (parent, _, query) in MODELS.items()
                for sql in [_located(query.format(parent), is_attached)]
            )


def _located(sql: str, is_attached: bool) -> str:
    return sql.replace("landed.", "raw.landed.") if is_attached else sql


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def rocky(root: Path, mode: str, *, has_own_file: bool = False) -> Project:
    """With `has_own_file`, the sources are in an attached file, so only runs write the models'."""
    attached = '[adapter.attach]\nraw = "raw.duckdb"\n' if has_own_file else ""
    (root / "models").mkdir(parents=True)
    (root / "rocky.toml").write_text(
        f'[adapter]\ntype = "duckdb"\npath = "wh.duckdb"\n{attached}'
        '[pipeline.main]\ntype = "transformation"\n'
        f'[run]\nskip_unchanged = true\nslices = "{mode}"\n'
    )
    for name, (parent, _, query) in MODELS.items():
        (root / f"models/{name}.sql").write_text(_located(query.format(parent), has_own_file))
    name = f"slices {mode}{', sources attached' if has_own_file else ''}"
    return Project(name, root, (str(ROCKY), "run"), "raw.duckdb" if has_own_file else "wh.duckdb")


def dbt(root: Path, program: Path, materialized: str) -> Project:
    """Its incremental models are written as dbt's guide has them, with three days of lookback."""
    (root / "models").mkdir(parents=True)
    (root / "dbt_project.yml").write_text("name: slices\nprofile: slices\n")
    output = {"type": "duckdb", "path": "wh.duckdb", "threads": 2}
    profile = {"slices": {"target": "dev", "outputs": {"dev": output}}}
    (root / "profiles.yml").write_text(json.dumps(profile))
    for name, (parent, column, query) in MODELS.items():
        sql = query.format(parent if "." in parent else f"{{{{ ref('{parent}') }}}}")
        (root / f"models/{name}.sql").write_text(
            f"{{{{ config(materialized='{materialized}', unique_key='{column}', "
            f"incremental_strategy='delete+insert') }}}} SELECT * FROM ({sql}) "
            f"{{% if is_incremental() %}} WHERE {column} >= "
            f"(SELECT max({column}) - INTERVAL 3 DAY FROM {{{{ this }}}}) {{% endif %}}"
        )
    return Project(
        f"dbt {materialized}", root, (str(program.absolute()), "run", "--profiles-dir", ".")
    )


def measure(folder: Path, options: argparse.Namespace) -> bool:
    """Print the medians. Return whether Rocky's tables were always right."""
    source, rows = folder / "source.duckdb", options.rows
    with duckdb.connect(source) as connection:
        order = "ORDER BY hash(i, 3)" if options.shuffled else ""
        connection.execute(SOURCES.format(rows=rows, order=order))
    times: defaultdict[tuple[str, str], list[tuple[float, float]]] = defaultdict(list)
    wrong = set()
    for number in range(options.rounds):
        projects = [rocky(folder / mode, mode) for mode in ("off", "auto")]
        projects.append(rocky(folder / "attached", "auto", has_own_file=True))
        if options.dbt:
            projects += (dbt(folder / kind, options.dbt, kind) for kind in ("table", "incremental"))
        for project in projects:
            shutil.copy(source, project.root / project.sources)
            times[FIRST, project.name].append(project.run())
            for case, change in CHANGES.items():
                project.change(change.format(rows=rows, round=number))
                times[case, project.name].append(project.run())
                if number == 0 and not project.is_right():
                    wrong.add((case, project.name))
            shutil.rmtree(project.root)
    print("| Case | Built by | Seconds | Of a full build | CPU seconds | Of a full build | Right |")
    for case, name in sorted(times, key=lambda key: [FIRST, *CHANGES].index(key[0])):
        wall, cpu = map(median, zip(*times[case, name], strict=True))
        full = [*map(median, zip(*times[case, "slices off"], strict=True))]
        cells = (f"{wall:.2f}", f"{wall / full[0]:.3f}", f"{cpu:.2f}", f"{cpu / full[1]:.3f}")
        right = "" if case == FIRST else "no" if (case, name) in wrong else "yes"
        print(f"| {case} | {name} | {' | '.join(cells)} | {right} |")
    return not any(name.startswith("slices") for _, name in wrong)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--shuffled", action="store_true", help="store the events in no order")
    parser.add_argument("--dbt", type=Path, help="the dbt program, with dbt-duckdb")
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not measure(Path(folder), parser.parse_args()))


if __name__ == "__main__":
    main()
