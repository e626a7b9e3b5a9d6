"""The tutorial is followed from top to bottom, and each command prints what the page shows."""

import re

from tests.manual.examples import all_blocks, commands_and_output
from tests.manual.projects import sql, write
from tests.manual.shell import Shell


def comparable(text):
    """Return the text without run ids, times, table rules and padding."""
    text = re.sub(r"run-[\d-]+|\d{4}-\d\d-\d\d [\d:]+|\d+ ms|[\d.]+ s\b", "TIME", text)
    lines = (" ".join(line.split()) for line in text.splitlines() if not line.startswith("─"))
    return "".join(f"{line}\n" for line in lines)


def assert_shown(shown, printed):
    """The page may leave out progress lines at the start, and any lines where it has `...`."""
    parts = comparable(shown).split("...\n")
    pattern = r"(?:.*\n)*".join(map(re.escape, ["", *parts]))
    assert re.fullmatch(pattern, comparable(printed)), printed


def test_the_tutorial_can_be_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shell = Shell()

    for language, block in all_blocks("tutorial"):
        if language == "sh":
            for line in block.splitlines():
                shell(line)
        elif language == "console":
            for line, shown in commands_and_output(block):
                shell(f"{line} --output table", exit_code=1 if "Failure:" in shown else 0)
                assert_shown(shown, shell.terminal)
        else:
            write(re.match(r"(?:--|#) (\S+)\n", block)[1], block)

    rows = sql("SELECT * FROM analytics.revenue_by_customer ORDER BY customer_id")
    assert rows == [("C-100", 2, 184.25, 120), ("C-200", 2, 60, 40)]
