"""Runs whole processes, and keeps their times and peak memory."""

import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

ENVIRONMENT = {
    # An installed package has its bytecode, so every tool may keep its own.
    **{name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"},
    "DO_NOT_TRACK": "1",
    "DAGSTER_DISABLE_TELEMETRY": "1",
}
# A small process of its own, because a child starts with its parent's peak memory.
_STOPWATCH = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as figures:
    print(time.perf_counter() - started, usage.ru_maxrss, file=figures)
sys.exit(status != 0)
"""


@dataclass
class Timings:
    seconds: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    megabytes: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    def run(self, name: str | None, folder: Path, *command: object) -> str:
        """Gives what the command printed. Without a name, it is not recorded."""
        arguments = [str(part) for part in command]
        path = f"{Path(arguments[0]).parent}{os.pathsep}{ENVIRONMENT['PATH']}"
        figures = folder / "figures"
        done = subprocess.run(
            [sys.executable, "-S", "-c", _STOPWATCH, figures, *arguments],
            cwd=folder,
            env=ENVIRONMENT | {"PATH": path},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            ending = done.stdout[-2000:] + done.stderr[-2000:]
            raise SystemExit(f"{' '.join(arguments)} failed:\n{ending}")
        elapsed, kilobytes = map(float, figures.read_text().split())
        if name:
            self.seconds[name].append(elapsed)
            self.megabytes[name] = max(self.megabytes[name], kilobytes / 1024)
            print(f"{name}: {elapsed:.2f} s", file=sys.stderr)
        return done.stdout

    def median(self, names: Sequence[str]) -> float:
        return sum(median(self.seconds[name]) for name in names)
