"""Shows that the ledger's look-ups do not slow down as runs pile up.

Usage: python benchmarks/ledger_scale.py

It writes two million rows to a temporary folder, and exits with 1 if a look-up takes more than
twice as long in the large store. Commands run in this process, so start-up hides nothing.
"""

import sqlite3
import sys
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from click.testing import CliRunner

from rocky_engine.cli.main import rocky
from rocky_engine.state.baselines import load_histories
from rocky_engine.state.ledger import Ledger
from rocky_engine.state.store import read_store

SMALL, LARGE = 100, 10_000
MODELS = 200
REPEATS = 5
ALLOWED_RATIO = 2

CONFIG = """
[adapter]
type = "duckdb"
path = "bench.duckdb"

[pipeline.main]
type = "transformation"

[pipeline.main.target.governance]
auto_create_schemas = true
"""


def command(config: Path, *arguments: str) -> None:
    result = CliRunner().invoke(rocky, ["--config", str(config), *arguments])
    if result.exit_code:
        raise SystemExit(f"rocky {' '.join(arguments)} failed: {result.stderr or result.exception}")


def multiply(store: sqlite3.Connection, table: str, count: int, **changes: str) -> None:
    """Replace a table's one row by `count` copies. A change is SQL over the copy's number, n."""
    columns = [row[1] for row in store.execute(f"PRAGMA table_info({table})")]
    values = ", ".join(changes.get(column, f'"{column}"') for column in columns)
    store.executescript(f"""
        CREATE TEMP TABLE pattern AS SELECT * FROM {table};
        DELETE FROM {table};
        WITH RECURSIVE numbers(n) AS (
            SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {count}
        )
        INSERT INTO {table} SELECT {values} FROM numbers CROSS JOIN pattern;
        DROP TABLE pattern;
    """)


def make_project(root: Path, runs: int) -> Path:
    """One real run of one model, multiplied. Gives the path of rocky.toml."""
    (root / "models").mkdir(parents=True)
    (root / "models" / "m.sql").write_text("SELECT 1 AS id")
    config = root / "rocky.toml"
    config.write_text(CONFIG)
    command(config, "run")
    model = f"'m' || (n % {MODELS})"
    with closing(sqlite3.connect(store_of(config))) as store:
        store.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -200000"
        )
        multiply(
            store,
            "runs",
            runs,
            id="n + 1",
            run_id="printf('run-%05d', n)",
            started_at=f"datetime(started_at, (n - {runs}) || ' minutes')",
            finished_at=f"datetime(finished_at, (n - {runs}) || ' minutes', '+1 second')",
        )
        multiply(
            store,
            "executions",
            runs * MODELS,
            id="n + 1",
            run=f"n / {MODELS} + 1",
            model_key=model,
            model_name=model,
            table_name=model,
            build_id="printf('build-%07d', n)",
            recipe_hash=model,
        )
        multiply(store, "baselines", MODELS, table_key=model)
    return config


def store_of(config: Path) -> Path:
    return config.parent / "models" / ".rocky-state.db"


def baselines(config: Path) -> None:
    with read_store(store_of(config)) as store:
        assert len(load_histories(store)) == MODELS


def production_tables(config: Path) -> None:
    with read_store(store_of(config)) as store:
        ledger = Ledger(store)
        assert all(ledger.production_table(f"m{number}") for number in range(MODELS))


LOOK_UPS: dict[str, Callable[[Path], None]] = {
    "`history`": lambda config: command(config, "history"),
    "`cost latest`": lambda config: command(config, "cost", "latest"),
    "The gate's baselines": baselines,
    "Every model's production table": production_tables,
}


def milliseconds(look_up: Callable[[Path], None], config: Path) -> float:
    started = time.perf_counter()
    look_up(config)
    return (time.perf_counter() - started) * 1000


def main() -> int:
    ratios = []
    with TemporaryDirectory() as folder:
        configs = [make_project(Path(folder, str(runs)), runs) for runs in (SMALL, LARGE)]
        print(f"| Look-up | {SMALL} runs | {LARGE:,} runs | Ratio |\n|---|---:|---:|---:|")
        for name, look_up in LOOK_UPS.items():
            # In turns, and the best of each, so that other load on the machine favours neither.
            turns = [[milliseconds(look_up, config) for config in configs] for _ in range(REPEATS)]
            small, large = map(min, zip(*turns, strict=True))
            ratios.append(large / small)
            print(f"| {name} | {small:.1f} ms | {large:.1f} ms | {ratios[-1]:.2f} |", flush=True)
    return int(max(ratios) > ALLOWED_RATIO)


if __name__ == "__main__":
    sys.exit(main())
