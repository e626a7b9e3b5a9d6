"""Peak memory and time of a content_addressed build, as the rows grow tenfold.

python benchmarks/lake_memory.py [ROWS ...]
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

ROCKY = Path(sys.executable).with_name("rocky")
CONFIG = '[adapter]\ntype = "duckdb"\npath = "bench.duckdb"\n'
STRATEGY = '[strategy]\ntype = "content_addressed"\nstorage_prefix = "lake"\n'
# The leading column is in no order, so the sort has all its work to do.
QUERY = """
    SELECT hash(i) % 1000000 AS customer, i AS id, md5(CAST(i AS VARCHAR)) AS note, i / 7 AS amount,
           TIMESTAMP '2026-01-01' + to_seconds(i) AS placed_at
    FROM range({rows}) t(i)
"""


def measure(rows: int) -> str:
    with TemporaryDirectory() as name:
        root = Path(name)
        (root / "models").mkdir()
        (root / "rocky.toml").write_text(CONFIG)
        (root / "models/orders.toml").write_text(STRATEGY)
        (root / "models/orders.sql").write_text(QUERY.format(rows=rows))
        started = time.perf_counter()
        process = subprocess.Popen([ROCKY, "run"], cwd=root, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if status:
            sys.exit(f"the build of {rows:,} rows failed")
        sizes = [file.stat().st_size for file in root.glob("lake/*.parquet")]
    peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return (
        f"{rows:>12,} rows: {peak:4.0f} MiB peak, {sum(sizes) / 2**20:5.0f} MiB in {len(sizes)} "
        f"files, {seconds:.1f} s ({usage.ru_utime + usage.ru_stime:.1f} s of CPU)"
    )


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or ["200000", "2000000", "20000000"]):
        print(measure(count), flush=True)
