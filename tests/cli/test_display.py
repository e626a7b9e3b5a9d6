"""What a person sees: tables, Markdown and the live progress."""

import os
import pty
import re
import subprocess
from contextlib import suppress

import pytest

from tests.harness import ROCKY


def on_terminal(project, *arguments, columns=100):
    """The exit code and everything drawn by the real command on a pseudo-terminal."""
    ours, theirs = pty.openpty()
    env = {**os.environ, "TERM": "xterm", "COLUMNS": str(columns)}
    process = subprocess.Popen(
        [ROCKY, *arguments], stdin=theirs, stdout=theirs, stderr=theirs, cwd=project.root, env=env
    )
    os.close(theirs)
    drawn = b""
    with suppress(OSError):  # Linux ends a terminal's output with EIO
        while chunk := os.read(ours, 65536):
            drawn += chunk
    os.close(ours)
    return process.wait(timeout=60), drawn.decode()


def test_a_terminal_gets_live_progress_and_then_a_table(project):
    project.model("numbers", "SELECT * FROM range(1234)")
    code, drawn = on_terminal(project, "run")
    assert code == 0
    assert "building numbers" in drawn
    assert "1 of 1 models done" in drawn
    assert re.search(r"numbers +built +1,234", drawn)
    assert drawn.rindex("\x1b[?25h") > drawn.rindex("\x1b[?25l"), "the cursor is shown again"


def test_a_narrow_terminal_loses_no_text(project):
    project.model("q" * 30, "SELECT 1")
    project.model("z" * 30, f"SELECT * FROM {'q' * 30}")
    _, drawn = on_terminal(project, "compile", columns=60)
    assert (drawn.count("q"), drawn.count("z")) == (90, 60)


def test_a_pipe_gets_plain_lines(project):
    project.model("one", "SELECT 1")
    answer = project.run("-o", "table")
    assert "built one in" in answer.stderr
    assert re.search(r"^one +built +1 ", answer.stdout, re.MULTILINE)
    assert "\x1b" not in answer.stdout + answer.stderr


def test_markdown_cells_are_escaped(project):
    project.model("m", 'SELECT a AS "x|<b>" FROM t')
    assert project.command("lineage", "m", "-o", "md").stdout.splitlines()[:3] == [
        "| COLUMN | COMES FROM | BY |",
        "| --- | --- | --- |",
        r"| m.x\|\<b\> | main.t.a | direct |",
    ]


@pytest.mark.parametrize("output", ["json", "table", "md"])
def test_control_characters_are_inert(project, output):
    project.model("m", """SELECT error('\x1b]0;title\x07') AS "\x1b[2J" """)
    project.model("n", 'SELECT "\x1b[2J" FROM m')
    for arguments in (["run"], ["lineage", "n"]):
        answer = project.command(*arguments, "-o", output)
        text = answer.stdout + answer.stderr
        assert "x1b" in text or "u001b" in text
        assert not re.search("[\x1b\x07]", text)


def test_a_name_that_the_pipes_encoding_lacks_is_escaped(project):
    project.model("m", 'SELECT 1 AS "漢"')
    answer = project.process("lineage", "m", "-o", "table", env={"PYTHONIOENCODING": "cp1252"})
    assert r"Not from a table's column: \u6f22" in answer.stdout
