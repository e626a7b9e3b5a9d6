"""What is wrong or missing in a dbt project is said once, and no secret or report gets out."""

import socket
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from rocky_engine.adapters.duckdb import connection
from rocky_engine.adapters.duckdb.adapter import DuckDBAdapter
from rocky_engine.loaders.dbt import cache, process, profiles
from rocky_engine.loaders.dbt.profiles import secrets_as_written, secrets_in
from rocky_engine.loaders.project import load_project
from tests.dbt.harness import PROFILE, PROJECT, SOURCES

SECRET = "hunter2hunter2"
BROKEN = {
    "Jinja": ("models/a.sql", "select {{ 1 +", "unexpected 'end of template'"),
    "reference": ("models/a.sql", "from {{ ref('b') }}", "a node named 'b' which was not found"),
    "YAML": ("models/sources.yml", "sources: [", "Syntax error near line 2"),
    "project": ("dbt_project.yml", "name: [", "Syntax error near line 2"),
    "empty project": ("dbt_project.yml", "", "dbt_project.yml"),
    "profile": ("dbt_project.yml", "name: shop\nprofile: other", "or run `dbt init` to write one"),
    "no mapping": ("profiles.yml", "- shop", "`dbt parse` shows where"),
    "encoding": ("models/a.sql", "select 'é'", "models/a.sql as UTF-8"),
    "adapter": ("profiles.yml", PROFILE.replace("duckdb,", "exasol,"), "pip install dbt-exasol"),
    "package": ("packages.yml", "packages: [{local: ../utils}]", "hint: run: dbt deps"),
    "database": ("profiles.yml", PROFILE.replace("shop.duckdb", "profiles.yml"), "not a valid"),
    "our setting": (
        "models/a.sql",
        "{{ config(meta={'rocky': {'skip': {'eligble': true} } }) }} select 1",
        "models/a.sql: meta.rocky",
    ),
}


@pytest.mark.parametrize("case", BROKEN)
def test_a_project_that_cannot_start_says_why_once_and_writes_no_table(shop, case):
    name, text, expected = BROKEN[case]
    shop.model("a", "select 1 as one")
    (shop.root / name).write_text(text, encoding="latin-1")
    answer = shop.command("run", "--skip-unchanged")
    assert (answer.code, answer.stderr.count(expected)) == (1, 1), answer.stderr
    assert "Traceback" not in answer.stderr
    assert shop.tables() == {"raw.orders"}


def test_each_failure_of_a_run_is_shown_once_as_dbt_words_it(shop):
    shop.write("dbt_project.yml", PROJECT + "on-run-end: select of_hook\n")
    shop.model("good", "select 1 as one")
    shop.write("models/good.yml", "models: [{name: good, config: {meta: {1: 2026-01-01}}}]")
    shop.model("sql", "select of_model")
    shop.model("below", "select * from {{ ref('sql') }}")
    shop.model("jinja", "select {{ 1 / 0 if execute else 1 }}")
    shop.model("inlined", "{{ run_query('select of_query') }}", materialized="ephemeral")
    shop.model("reader", "select * from {{ ref('inlined') }}")
    shop.write("tests/broken.sql", "select of_test from {{ ref('good') }}")
    shop.write("seeds/ragged.csv", "a\n1,2\n")
    answer = shop.command("run", "--skip-unchanged")
    assert (answer.code, answer.built) == (2, {"good"}), answer.stderr
    for column in ("of_hook", "of_model", "of_query", "of_test"):
        assert answer.stderr.count(f'Referenced column "{column}"') == 1, answer.stderr
        assert column in answer.stdout
    assert answer.stderr.count("division by zero") == 1
    assert answer.stderr.count("Row 0 has 2 values") == 1
    assert "Traceback" not in answer.stderr


def test_a_program_that_holds_the_database_is_waited_for(shop, monkeypatch):
    shop.model("a", "select 1 as one")
    holder = (
        f"import duckdb; c = duckdb.connect({str(shop.database)!r}, read_only=True); "
        "print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", holder], **pipes) as other:
        other.stdout.readline()
        with monkeypatch.context() as patch:
            patch.setattr(DuckDBAdapter, "default_timeout", 0.2)
            answer = shop.command("run")
        assert (answer.code, answer.stderr.count("Conflicting lock")) == (1, 1), answer.stderr
        assert "close any program that has the database open" in answer.stderr
        leaves = SimpleNamespace(monotonic=time.monotonic, sleep=lambda _: other.communicate(b"\n"))
        monkeypatch.setattr(connection, "time", leaves)
        assert f"(PID {other.pid}) to release" in shop.run().stderr
    assert shop.rows("a") == [(1,)]


def test_without_the_extra_it_says_what_to_install(apart, monkeypatch):
    monkeypatch.setattr(process, "find_spec", lambda name: None)
    assert "pip install 'rocky-dagster[dbt]'" in apart.refused("run")


def test_another_warehouse_is_named_and_refused(shop, monkeypatch):
    # Only dbt-duckdb is installed, so the other type appears once dbt has read the profile.
    of = profiles.profile_of
    monkeypatch.setattr(profiles, "profile_of", lambda _, *rest: of("redshift", *rest))
    shop.model("a", "select 1 as one")
    said = shop.refused("run")
    assert "the dbt target prod is on redshift" in said
    assert "run it with `dbt build`" in said


def test_a_secret_of_the_profile_reaches_no_output_cache_or_store(shop, monkeypatch):
    monkeypatch.setenv("PASSWORD", SECRET)
    monkeypatch.setattr(cache, "_TICK_NS", 0)
    plugin = "plugins: [{module: plugin, config: {password: \"{{ env_var('PASSWORD') }}\"}}]"
    shop.write("profiles.yml", PROFILE.replace("threads: 2", f"module_paths: [.], {plugin}"))
    shop.write("plugin.py", "from dbt.adapters.duckdb.plugins import BasePlugin as Plugin")
    monkeypatch.setattr(sys, "path", [*sys.path, str(shop.root)])
    secret = "{{ env_var('PASSWORD') }}"
    shop.model("built", f"{{{{ log(env_var('PASSWORD'), true) }}}} select '{secret}' as said")
    shop.model("failed", f"select {secret}")
    shop.write(
        "models/hooked.sql",
        "{{ config(post_hook='select 1 -- ' ~ env_var('PASSWORD')) }} select 1 as one",
    )
    shop.write(
        "models/printed.py",
        "import os\ndef model(dbt, session):\n    print('said', os.environ['PASSWORD'])\n"
        "    return session.sql('select 1 as one')",
    )
    shop.write("tests/broken.sql", f"select {secret} from {{{{ ref('built') }}}}")
    shop.write(
        "models/unit.yml",
        "unit_tests: [{name: unit, model: tested, given: [], expect: {rows: [{said: x}]}}]",
    )
    shop.model("tested", f"select '{secret}' as said")
    answers = [shop.command("run", "--skip-unchanged", *more) for more in ([], ["--dry-run"])]
    assert "said ***" in answers[0].stderr
    assert shop.rows("built") == [(SECRET,)]
    ours = [path for path in shop.root.glob(".rocky*") if path.is_file()]
    ours += [path for path in (shop.root / ".rocky").rglob("*") if path.is_file()]
    assert any("dbt-parse" in path.name for path in ours)
    assert not [path for path in ours if SECRET.encode() in path.read_bytes()]

    monkeypatch.delenv("PASSWORD")
    shop.write(".env", f"PASSWORD={SECRET}")
    # dbt's errors quote the lines of a profile that is no YAML, and the values of a wrong one.
    for wrong in (f"password: {SECRET}, : [", f'attach: {{password: "{secret}"}}'):
        shop.write("profiles.yml", PROFILE.replace("threads: 2", wrong))
        answers.append(shop.command("run"))
        assert "***" in answers[-1].stderr
    assert not [answer for answer in answers if SECRET in answer.stdout + answer.stderr]


def test_secrets_are_found_by_their_keys_and_inside_addresses(tmp_path, monkeypatch):
    monkeypatch.setenv("DBT_ENV_SECRET_HOST", "marked")
    monkeypatch.setenv("HOME", str(tmp_path))
    output = {
        "schema": "analytics",
        "password": 123456,
        "settings": {"s3_secret_access_key": "by-key", "s3_region": "north"},
        "attach": [{"path": "postgres://me:in-url@db"}, {"path": "dbname=x password='in-list'"}],
    }
    assert {*secrets_in(output)} == {"marked", "123456", "by-key", "in-url", "in-list"}
    text = "token: plain # old\npass: 'a, b}'\npath: md:x?token=in-path\nuser: someone\n"
    (tmp_path / "profiles.yml").write_text(text)
    found = secrets_as_written([f"--profiles-dir={tmp_path}"])
    assert {*found} == {"marked", "plain", "a, b}", "in-path"}


@pytest.mark.parametrize("is_asked", [False, True])
def test_telemetry_is_off_unless_the_project_turns_it_on(shop, monkeypatch, is_asked):
    from dbt import tracking

    tracked, reached = [], []
    monkeypatch.delenv("DO_NOT_TRACK", raising=False)
    monkeypatch.setattr(tracking.tracker, "track", tracked.append)

    def refuse(*arguments):
        reached.append(arguments)
        raise OSError("this test has no network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    if is_asked:
        shop.write("dbt_project.yml", PROJECT + "flags: {send_anonymous_usage_stats: true}\n")
    shop.model("a", "select 1 as one")
    before = {path: path.read_bytes() for path in shop.root.rglob("*.[sy]?l")}
    names = {path.name for path in shop.root.iterdir()}
    try:
        shop.gated()
    finally:
        tracking.do_not_track()
    assert (bool(tracked), reached) == (is_asked, [])
    # Nor is any file of the project edited.
    assert before == {path: path.read_bytes() for path in before}
    added = {path.name for path in shop.root.iterdir()} - names - {".user.yml" * is_asked}
    assert added == {".rocky", ".rocky-state.db", "logs", "shop.duckdb.lock", "target"}


def test_the_parse_is_kept_until_anything_that_dbt_reads_changes(shop, monkeypatch):
    monkeypatch.setattr(cache, "_TICK_NS", 0)
    shop.write(
        "profiles.yml", PROFILE.replace("threads: 2", "schema: \"{{ env_var('OUT', 'a') }}\"")
    )
    shop.write("dbt_project.yml", PROJECT + "vars: {n: \"{{ env_var('IN_PROJECT', 1) }}\"}\n")
    shop.write("models/sources.yml", SOURCES + "    schema: \"{{ env_var('IN_YAML', 'raw') }}\"\n")
    shop.write("packages.yml", "packages: [{local: extra}]")
    shop.write("dbt_packages/extra/dbt_project.yml", "name: extra\n")
    shop.write("dbt_packages/extra/models/b.sql", "select 1 as one")
    shop.model("a", "select {{ env_var('IN_MODEL', 1) }}, {{ var('n') }}")
    project = load_project(shop.root / "rocky.toml").pipeline(None).dbt_project
    assert {node.name for node in project.nodes} == {"a", "b"}

    def fresh():
        return cache.DbtCache(shop.root, shop.root, [])

    def is_noticed(change):
        assert fresh().parse() == project
        change()
        is_gone = fresh().parse() is None
        fresh().keep_parse(project)
        return is_gone

    for name in ("OUT", "IN_YAML", "IN_MODEL", "DBT_TARGET", "DBT_ENV_SECRET_PATH"):
        assert is_noticed(lambda name=name: monkeypatch.setenv(name, "other")), name
    for name in (
        *("dbt_project.yml", "profiles.yml", "packages.yml", "selectors.yml", ".env", ".dbtignore"),
        *("models/a.sql", "models/new/c.py", "models/docs.md", "macros/m.sql", "seeds/s.csv"),
        *("snapshots/s.yml", "tests/fixtures/f.csv", "dbt_packages/extra/models/b.sql"),
        "dbt_packages/another/dbt_project.yml",
    ):
        assert is_noticed(lambda name=name: shop.write(name, "-- edited")), name
    assert is_noticed((shop.root / "macros/m.sql").unlink)
    assert not is_noticed(lambda: (shop.write("README.md", ""), monkeypatch.setenv("OTHER", "1")))

    parsing = fresh()
    (shop.root / "models/a.sql").unlink()
    monkeypatch.setattr(cache, "_TICK_NS", 20_000_000)
    parsing.keep_parse(project)
    assert fresh().parse() is None
