"""The real `rocky serve`, on a free loopback port."""

import json
import re
import shutil
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from rocky_engine.features.scheduling.spool import Spool
from rocky_engine.server import serving as server_module
from rocky_engine.server.access import Access
from rocky_engine.server.webhook import MAX_BODY_BYTES, Ingress
from tests.features.scheduling.support import (
    SECRET,
    TOKEN,
    history,
    queue,
    ran,
    read_until,
    runs_waiting,
    serving,
    site,
    tick,
)
from tests.harness import ORDERS, Sandbox

HOOK = "hooks/trigger/main"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    project = Sandbox(tmp_path_factory.mktemp("served") / "shop")
    project.configure('[pipeline.main.schedule]\ncron = "bad"')
    project.sql(ORDERS)
    project.model("orders", "SELECT id, amount FROM raw.orders")
    project.run()
    with serving(project, "--webhooks") as server:
        server.project = project
        yield server
        server.process.terminate()
        printed = "".join(server.process.communicate(timeout=60))
    assert server.process.returncode == 0
    assert not any(words in printed for words in (SECRET, TOKEN, "\x1b", "Traceback"))


@pytest.fixture
def server(shared):
    shutil.rmtree(Spool(shared.project.root).folder, ignore_errors=True)
    return shared


def code(answer):
    return answer[0], answer[1].get("code")


def test_the_routes_give_the_documents_of_the_commands(server):
    commands = {
        "compile": "compile",
        "models/orders/lineage": "lineage orders",
        "models/orders/lineage/amount": "lineage orders --column amount",
        "models/orders/metrics": "metrics orders",
        "schedule/spool": "state schedule spool",
    }
    untimed = {"compile_timings": None}
    for path, command in commands.items():
        printed = server.project.command(*command.split()).json
        assert server.get(path)[1] | untimed == printed | untimed
    assert code(server.get("models/nope/lineage")) == (404, "model_not_found")
    assert code(server.get("models/nope/metrics")) == (404, "model_not_found")
    assert code(server.get("models/orders/lineage/nope")) == (404, "column_not_found")
    assert code(server.get(HOOK)) == (405, "method_not_allowed")
    assert "five fields" in server.get("schedule")[1]["pipelines"][0]["config_error"]


def test_of_several_pipelines_the_one_in_models_is_the_default(project):
    project.model("orders", "SELECT 1 AS id")
    (project.root / "marts").mkdir()
    (project.root / "marts" / "totals.sql").write_text("SELECT 2 AS id")
    config = project.root / "rocky.toml"
    second = '\n[pipeline.marts]\ntype = "transformation"\nmodels = "{}/**"\n'
    first = config.read_text()
    config.write_text(first + second.format("marts"))
    with serving(project) as server:
        assert server.get("models/orders/lineage")[0] == 200
        assert server.get("models/totals/lineage?pipeline=marts")[0] == 200
        assert code(server.get("compile?pipeline=nope")) == (404, "pipeline_not_found")
        config.write_text(first + second.format("models"))
        assert code(server.get("compile")) == (400, "pipeline_required")


@pytest.mark.parametrize("given", ["", "Bearer", f"Basic {TOKEN}", b"Bearer \xff\xe9", TOKEN])
def test_only_health_needs_no_token_or_signature(server, given):
    headers = {"Authorization": given, "X-Rocky-Signature": given}
    assert code(server.ask("GET", "schedule", headers=headers)) == (401, "unauthorized")
    unknown = server.ask("POST", "hooks/trigger/nope", b"", headers)
    assert code(unknown) == (401, "invalid_signature")
    assert server.ask("GET", "health")[1]["status"] == "ok"


@pytest.mark.parametrize(
    ("framing", "sent"),
    [
        (f"Content-Length: {MAX_BODY_BYTES + 1}", b""),
        ("Transfer-Encoding: chunked", b"fffffff\r\n" + b"x" * (MAX_BODY_BYTES + 1)),
    ],
    ids=["declared", "chunked"],
)
def test_a_large_body_is_refused_before_its_end(server, framing, sent):
    with socket.create_connection(("127.0.0.1", server.port), timeout=20) as link:
        head = f"POST /api/v1/{HOOK} HTTP/1.1\r\nHost: localhost\r\n{framing}\r\n\r\n"
        link.sendall(head.encode() + sent)
        assert link.makefile("rb").read().startswith(b"HTTP/1.1 413")


def test_what_a_signed_request_is_told(server):
    assert server.deliver("", b"x" * MAX_BODY_BYTES)[1]["demand"] == "accepted"
    assert server.deliver("", b"x" * MAX_BODY_BYTES) == (202, {"demand": "duplicate"})
    assert code(server.deliver("a", pipeline="nope")) == (404, "pipeline_not_found")
    folder = Spool(server.project.root).folder
    shutil.rmtree(folder)
    folder.write_text("")
    assert code(server.deliver("a")) == (503, "spool_unavailable")
    assert code(server.get("schedule/spool")) == (503, "spool_unavailable")
    folder.unlink()


def test_a_hostile_token_is_text_and_no_file_name(server):
    token = "../../\x1b[2J[red]<b>*x*|\u202e"
    assert server.deliver(token.encode())[0] == 202
    [file] = Spool(server.project.root).folder.iterdir()
    assert re.fullmatch("[0-9a-f]{64}", file.name)
    assert server.get("schedule/spool")[1]["pending"][0]["token"] == token
    shown = {
        "table": r"../../\x1b[2J[red]<b>*x*|\u202e",
        "md": r"../../\\x1b\[2J\[red\]\<b\>\*x\*\|\\u202e",
        "json": json.dumps(token),
    }
    for form, text in shown.items():
        assert text in server.project.command("state", "schedule", "spool", "-o", form).stdout


def test_a_delivery_sent_50_times_at_once_survives_a_kill_and_runs_once(counter):
    with serving(counter, "--webhooks") as server, ThreadPoolExecutor(50) as pool:
        answers = list(pool.map(server.deliver, ["one"] * 50))
    told = Counter(body.get("demand") or body["code"] for _, body in answers)
    assert told["accepted"] == 1 and told["duplicate"] >= 9
    assert told["duplicate"] + told["rate_limited"] == 49

    flags = ("--scheduler", "--poll-interval-seconds", "1")
    with runs_waiting(counter) as lock, serving(counter, *flags) as server:
        read_until(server.process, "waiting up to")
        report = server.get("schedule")[1]
        assert (report["tick_lock"]["state"], "version" in report) == ("held", False)
        assert server.deliver("one")[1] == {"demand": "duplicate"}
        server.process.terminate()
        read_until(server.process, "signal again")
        lock.release()
        assert server.process.wait(timeout=60) == 0
    [run] = history(counter)
    assert (run["trigger"], run["session_source"]) == ("Webhook", "http_api")
    assert (ran(tick(counter)), queue(counter)["pending"]) == ([], [])
    assert counter.rows("ticket") == [(1,)]


def test_without_secrets_only_local_programs_are_answered_and_a_drain_ends(counter):
    flags = ("--scheduler", "--poll-interval-seconds", "1", "--drain-timeout-seconds", "0")
    with runs_waiting(counter), serving(counter, *flags, secret="", token="") as server:
        for method, path in (("GET", "schedule"), ("POST", HOOK)):
            rebound = server.ask(method, path, headers={"Host": "shop.example"})
            assert code(rebound) == (403, "host_not_allowed")
            from_a_page = server.ask(method, path, headers={"Origin": "https://shop.example"})
            assert code(from_a_page) == (403, "origin_not_allowed")
        assert server.ask("GET", "schedule", headers={"Host": "[::1]:80"})[0] == 200
        deadline = time.monotonic() + 20
        while (answer := server.ask("POST", HOOK))[0] == 202:
            assert time.monotonic() < deadline
        assert (code(answer), server.headers["Retry-After"]) == ((429, "rate_limited"), "1")
        read_until(server.process, "waiting up to")
        server.process.terminate()
        read_until(server.process, "stopping the run")
        assert server.process.wait(timeout=60) == 0
    assert queue(counter)["counts"]["pending"] == 1  # its run never began


def test_another_address_needs_a_token_and_its_webhooks_a_secret(project, monkeypatch):
    monkeypatch.setattr(server_module, "_listen", lambda *_: pytest.fail("it would have bound"))
    monkeypatch.setattr("gc.set_threshold", lambda _: None)
    flags = ("--host", "0.0.0.0", "--port", "0", "--token", "")
    assert "needs a token" in project.refused("serve", *flags)

    def is_open(is_loopback, secret, is_wanted):
        access = Access("", is_loopback, TOKEN, secret)
        return Ingress(site(project), access, is_wanted, print).is_open

    assert is_open(False, SECRET, True)
    assert not is_open(False, None, True) and not is_open(True, SECRET, False)
