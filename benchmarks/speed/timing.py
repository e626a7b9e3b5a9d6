"""Runs whole processes, and keeps their times and peak memory."""

import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

_ENVIRONMENT = {
    # An installed package has its bytecode, so every tool may keep its own.
    **{name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"},
    "DO_NOT_TRACK": "1",
    "DAGSTER_DISABLE_TELEMETRY": "1",
}


@dataclass
class Timings:
    seconds: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    megabytes: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    def run(self, name: str | None, folder: Path, *command: object) -> str:
        """Gives what the command printed. Without a name, it is not recorded."""
        arguments = [str(part) for part in command]
        path = f"{Path(arguments[0]).parent}{os.pathsep}{_ENVIRONMENT['PATH']}"
        stdout, stderr = folder / "stdout.log", folder / "stderr.log"
        with stdout.open("w") as out, stderr.open("w") as err:
            started = time.perf_counter()
            process = subprocess.Popen(
                arguments, cwd=folder, stdout=out, stderr=err, env=_ENVIRONMENT | {"PATH": path}
            )
            _, status, usage = os.wait4(process.pid, 0)
            elapsed = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            ending = stdout.read_text()[-2000:] + stderr.read_text()[-2000:]
            raise SystemExit(f"{' '.join(arguments)} failed:\n{ending}")
        if name:
            self.seconds[name].append(elapsed)
            self.megabytes[name] = max(self.megabytes[name], usage.ru_maxrss / 1024)
            print(f"{name}: {elapsed:.2f} s", file=sys.stderr)
        return stdout.read_text()

    def median(self, names: Sequence[str]) -> float:
        return sum(median(self.seconds[name]) for name in names)
