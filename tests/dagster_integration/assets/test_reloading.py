"""What is watched, and where. `tests/browser` has the reload itself."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from rocky_dagster import internals, reloading, rocky_definitions, watched


@pytest.fixture
def started(monkeypatch):
    """The commands that loading starts."""
    commands = []
    starter = SimpleNamespace(Popen=lambda command, **_: commands.append(command), DEVNULL=None)
    monkeypatch.setattr(reloading, "subprocess", starter)
    monkeypatch.setattr(reloading, "_noted_here", {})
    reloading._proxy.cache_clear()
    yield commands
    reloading._proxy.cache_clear()


@pytest.mark.parametrize(
    ("variables", "parent", "watches"),
    [
        ({"DAGSTER_IS_DEV_CLI": "1"}, "code-server start", True),
        ({}, "code-server start", False),  # a deployment
        ({"DAGSTER_IS_DEV_CLI": "1"}, "api grpc", False),  # a run
        ({"DAGSTER_IS_DEV_CLI": "1", "ROCKY_DEV_RELOAD": "0"}, "code-server start", False),
    ],
)
def test_only_a_load_by_dagster_dev_watches(shop, started, monkeypatch, variables, parent, watches):
    socket = shop.root.parent / "a socket"
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    command = f"python -m dagster {parent} --socket {socket} --heartbeat"
    monkeypatch.setattr(reloading, "_command_of", lambda pid: command)
    rocky_definitions(shop.root)
    shop.run()
    assert [command[-1] for command in started] == [str(socket)] * watches
    assert not reloading.is_pending()
    shop.model("new", "SELECT 1 AS n")
    assert reloading.is_pending() == Path(f"{socket}.rocky").exists() == watches


def test_a_burst_of_saves_is_one_reload_and_the_watcher_ends_with_its_proxy(
    shop, started, monkeypatch
):
    socket = shop.write("../socket", "")
    proxy, seen = reloading.Proxy(os.getpid(), str(socket)), []
    monkeypatch.setenv("DAGSTER_IS_DEV_CLI", "1")
    command = f"dagster code-server start --socket {socket}"
    monkeypatch.setattr(reloading, "_command_of", lambda pid: command)
    rocky_definitions(shop.root)

    def between_looks():
        yield shop.run()
        yield shop.model("a", "SELECT 1")
        yield shop.model("b", "SELECT 2")
        yield from [None] * 3
        yield (shop.root / "models/a.sql").unlink()
        yield None
        yield socket.unlink()

    steps = between_looks()
    clock = SimpleNamespace(monotonic=lambda: 0, sleep=lambda seconds: next(steps))
    monkeypatch.setattr(reloading, "time", clock)
    models = (shop.root / "models").glob
    monkeypatch.setattr(internals, "reload_code", lambda _: seen.append(len([*models("?.sql")])))
    proxy.watch()
    assert seen == [2, 1] and not proxy.notes.exists()


def test_what_tools_and_runs_write_is_not_watched(shop):
    own = ["models/target/a.sql", "seeds/eu/b.csv", "macros/c.sql", "assets.py"]
    others = ["data/d.csv", "models/.e.sql", ".rocky/f.sql", "env/pyvenv.cfg", "env/lib/g.py"]
    others += ["target/partial_parse.msgpack", "target/compiled/h.sql"]
    before = watched.scan(watched.of_project(shop.root))
    for name in own + others:
        shop.write(name, "")
    found = watched.scan(watched.of_project(shop.root / "rocky.toml")).keys() - before.keys()
    assert found == {str(shop.root / name) for name in own}
