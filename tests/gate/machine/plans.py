"""Models and runs as plain values, which both the engine's project and the reference follow."""

from dataclasses import dataclass

from tests.gate.machine.checks import CHECKS
from tests.gate.machine.shapes import SHAPES
from tests.gate.machine.strategies import STRATEGIES

DEV_SCHEMA = "dev_main"
DAYS = ("2026-01-01", "2026-01-02")  # every row lies in one of them


@dataclass(frozen=True)
class Model:
    shape: str
    a: str = "raw.a"  # a source, the user's view, the files or an earlier model
    b: str = "raw.b"
    kind: str = "table"
    check: str | None = None

    def sidecar(self, name):
        checked = self.check and self.strategy.stored
        tests = CHECKS[self.check].sidecar if checked else ""
        return self.strategy.sidecar.replace("{name}", name) + tests

    @property
    def sql(self):
        return self.strategy.adapt(SHAPES[self.shape])

    @property
    def strategy(self):
        return STRATEGIES[self.kind]

    @property
    def reads(self):
        return [self.a, self.b] if "{b}" in self.sql.text else [self.a]


@dataclass(frozen=True)
class Run:
    models: tuple[str, ...] = ()  # none: all of them
    place: str = "production"  # or "dev" or "shadow"
    defer_to: str | None = None  # a schema
    mode: str = "gated"  # or "gate_off", "forced" or "full_refresh"
    days: tuple[str, ...] = DAYS  # the partitions to build

    def writes(self, name):
        return {
            "production": f"main.{name}",
            "dev": f"{DEV_SCHEMA}.{name}",
            "shadow": f"main.{name}_rocky_shadow",
        }[self.place]

    def reads(self, name):
        if not self.models or name in self.models:
            return self.writes(name)
        if self.defer_to:
            return f"{self.defer_to}.{name}"
        return self.writes(name) if self.place == "dev" else f"main.{name}"
