"""`rocky shell`, with a script on standard input and at a prompt."""

import os
import select
import signal
import subprocess

import pytest
from click.testing import CliRunner
from filelock import FileLock, Timeout

from rocky_engine.cli.main import rocky
from rocky_engine.features.shell import ROW_LIMIT, interact
from rocky_engine.loaders.project import load_project
from tests.harness import ROCKY, THIRD_ORDER, Answer


def piped(project, script, *flags):
    arguments = ["--config", str(project.root), "shell", *flags]
    result = CliRunner().invoke(rocky, arguments, input=script, catch_exceptions=False)
    return Answer(result.exit_code, result.stdout, result.stderr)


def rows_of(answer):
    return [result["rows"] for result in answer.json["results"]]


def typed(project, lines):
    """Type each of `lines` at the prompt. Gives the results and the messages."""
    results, messages, lines = [], [], iter(lines)

    def read(_):
        if (line := next(lines, None)) is None:
            raise EOFError
        return line

    interact(load_project(project.root).pipeline(), read, results.append, messages.append)
    return results, "\n".join(messages)


def is_locked(project):
    try:
        with FileLock(f"{project.database}.lock", timeout=0):
            return False
    except Timeout:
        return True


def test_a_script_gives_one_document_and_each_statement_runs_once(shop):
    script = f"""\ufeff-- a comment; not a statement\r
        {THIRD_ORDER};; CREATE TABLE t (n INT);
        SELECT 'é;
.quit' AS a, $$;
$$ AS a /* ;
        */, 1.50, 2.5::DOUBLE, NULL, true;
        -- the last needs no semicolon
        SELECT id FROM raw.orders ORDER BY id DESC -- end"""
    answer = piped(shop, script)
    assert answer.code == 0, answer.stderr
    mixed = ["é;\n.quit", ";\n", "1.50", 2.5, None, True]
    assert rows_of(answer) == [[[1]], [], [mixed], [[3], [2], [1]]]
    assert shop.rows("raw.orders", "id") == [(1,), (2,), (3,)]


def test_a_script_stops_at_its_first_error(shop):
    answer = piped(shop, "SELECT 1;\n\nSELECT\nnothing;\nDROP TABLE raw.orders;")
    assert (answer.code, rows_of(answer)) == (1, [[[1]]])
    assert answer.json["error"].startswith("line 3: ")
    assert "nothing" in answer.stderr
    assert shop.tables() == {"raw.orders"}


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("BEGIN; DROP TABLE raw.orders;", "was rolled back"),
        ("SELECT 'open; DROP TABLE raw.orders;", "line 1: Parser Error"),
        ("/* open; DROP TABLE raw.orders;", "line 1: Parser Error"),
        (".tabels", "did you mean '.tables'"),
        (".schema", "needs a table"),
        ("DROP TABLE raw.orders".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_script_names_its_fault_and_changes_nothing(shop, script, message):
    answer = piped(shop, script)
    assert answer.code == 1
    assert message in answer.stderr
    assert shop.tables() == {"raw.orders"}


def test_dot_commands(shop):
    tables, columns = rows_of(piped(shop, "-- c\n.tables\n.schema raw.orders;\n.quit\nSELECT 1;"))
    assert tables == [["shop", "raw", "orders", "table"]]
    assert columns[:2] == [["id", "INTEGER", True], ["customer", "VARCHAR", True]]


@pytest.mark.parametrize("output", ["json", "table", "md"])
def test_every_type_prints(project, output):
    answer = piped(
        project, "SELECT *, 1::VARIANT, 'nan'::DOUBLE FROM test_all_types()", "-o", output
    )
    assert answer.code == 0, answer.stderr
    assert "5877642-06-25 (BC)" in answer.stdout
    assert "NaN" not in answer.stdout  # which is not JSON


def test_names_and_values_print_as_inert_text(project):
    script = """SELECT chr(27) || '[2J' || chr(10) || '|' AS "[/b]\x1b", 1234 AS n, NULL AS z"""
    assert piped(project, script, "-o", "table").stdout.splitlines() == [
        r"[/b]\x1b       n  z",
        r"----------  ----  ----",
        r"\x1b[2J\n|  1234  NULL",
        "(1 row)",
    ]
    assert r"| \\x1b\[2J\\n\| | 1234 | NULL |" in piped(project, script, "-o", "md").stdout


def test_an_idle_prompt_lets_a_run_in_and_keeps_its_own_state(shop):
    shop.model("ids", "SELECT id FROM raw.orders")

    def lines():
        yield "USE raw; CREATE TEMP TABLE kept AS SELECT 10 AS n;"
        yield "SELECT nothing;"
        assert not is_locked(shop)
        shop.run()
        yield "SELECT n + count(*)"
        yield "FROM kept, orders, main.ids GROUP BY n;"

    results, messages = typed(shop, lines())
    assert "nothing" in messages
    assert results[-1].rows == ((14,),)


def test_a_transaction_holds_the_lock_until_it_ends(shop):
    def lines():
        yield f"BEGIN; {THIRD_ORDER};"
        assert is_locked(shop)
        yield "COMMIT;"
        assert not is_locked(shop)
        yield "BEGIN; DELETE FROM raw.orders; SELECT error('failed');"
        assert is_locked(shop)

    _, messages = typed(shop, lines())
    assert "rolled back" in messages
    assert shop.rows("raw.orders", "id") == [(1,), (2,), (3,)]


def test_the_prompt_cuts_a_long_result_and_a_script_does_not(project):
    query = f"FROM range({ROW_LIMIT + 5});"
    [result], _ = typed(project, [query])
    assert (len(result.rows), result.truncated) == (ROW_LIMIT, True)
    assert len(rows_of(piped(project, query))[0]) == ROW_LIMIT + 5


def test_on_a_terminal_ctrl_c_stops_the_query_and_not_the_shell(shop):
    ours, theirs = os.openpty()

    def expect(text):
        seen = ""
        while text not in seen:
            assert select.select([ours], [], [], 30)[0], seen
            seen += os.read(ours, 4096).decode()

    with subprocess.Popen(
        [ROCKY, "shell"],
        cwd=shop.root,
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        # A test run that was started in the background would pass on its deafness to Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            expect("rocky> ")
            endless = "SELECT max(hash(i)) FROM range(1000000000000000) t(i)"
            os.write(ours, f"{endless};\n".encode())
            while not is_locked(shop):
                assert process.poll() is None
            select.select([], [], [], 0.3)  # likelier in the query than before it; both must work
            process.send_signal(signal.SIGINT)
            expect("rocky> ")
            assert not is_locked(shop)
            os.write(ours, b"SELECT sum(amount) * 111\nFROM raw.orders;\n")
            expect("3330")
            os.write(ours, b".quit\n")
            assert process.wait(timeout=30) == 0
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
