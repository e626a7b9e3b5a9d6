"""Each page is followed in a new project: its files are written, and its commands are run."""

import json
import re
from pathlib import Path

import pytest
import sqlglot
from click.testing import CliRunner

from rocky_engine.cli.main import rocky
from rocky_engine.loaders.config import Config
from rocky_engine.loaders.rocky.scaffold import create_project
from tests.manual.examples import (
    all_blocks,
    blocks,
    commands_and_output,
    each_block,
    languages,
    pages_with,
)
from tests.manual.projects import PREPARATIONS, REVENUE, SOURCES, sql, write
from tests.manual.settings import files_in, problems, with_defaults
from tests.manual.shell import Shell, parse

# These begin with `rocky init`, or have nothing to run in a project.
OUTSIDE_A_PROJECT = {"README", "performance"}
# These have tests of their own, which write each file when the page does.
FOLLOWED_ELSEWHERE = {"tutorial", "dbt"}
PAGES = [p for p in pages_with("sh", "console", "toml", "sql") if p not in FOLLOWED_ELSEWHERE]


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Shell()


def write_settings(page):
    """Gives whether the page has any."""
    config, written = "", False
    for number, block in enumerate(blocks(page, "toml")):
        if "://" in block:  # it names a server, so it is loaded and put in no project
            assert problems(Config, block) == []
            continue
        for name, text in files_in(block, number):
            written = True
            if name == "rocky.toml":
                config += f"\n{text}"
                continue
            write(name, text)
            if re.fullmatch(r"models/(?!test_definitions)\w+\.toml", name):
                query = Path(name).with_suffix(".sql")
                if not query.exists():
                    write(query, "SELECT * FROM raw.orders")
    write("rocky.toml", with_defaults(config, Path("rocky.toml").read_text("utf-8")))
    return written


def write_models(page):
    models = []
    for number, block in enumerate(blocks(page, "sql")):
        if block.startswith("GRANT"):  # it is for the PostgreSQL server
            assert sqlglot.parse(block, "postgres")
        else:
            named = re.match(r"-- (\S+\.sql)\n", block)
            models.append(write(named[1] if named else f"models/query_{number}.sql", block))
    return bool(models)


def start(page, shell):
    """Gives whether the page has put files in the project."""
    create_project(Path())
    sql(SOURCES)
    has_files = write_settings(page) | write_models(page)
    if page in PREPARATIONS:
        PREPARATIONS[page](shell)
    return has_files


def timeless(text):
    return re.sub(r"run-[\d-]+|\d{4}-\d\d-\d\d [\d:]+", "...", text).strip()


@pytest.mark.parametrize("page", PAGES)
def test_a_page_can_be_followed(page, shell):
    has_files = page not in OUTSIDE_A_PROJECT and start(page, shell)

    for language, block in all_blocks(page):
        if language == "sh":
            for line in block.replace("\\\n", "").splitlines():
                shell(line)
        elif language == "console":
            for line, shown in commands_and_output(block):
                assert timeless(shell(f"{line} --output table")) == timeless(shown)

    if has_files:
        shell("rocky validate && rocky run --dag")


def test_a_failed_unit_test_looks_as_shown(shell):
    start("checks", shell)
    write("models/revenue.sql", REVENUE.format(""))
    [shown] = blocks("checks", "text")

    result = CliRunner().invoke(rocky, ["test", "--output", "table"])

    assert result.exit_code == 1
    assert shown in result.output


@each_block("json")
def test_an_agents_client_is_given_a_real_command(text):
    parse(json.loads(text)["mcpServers"]["rocky"]["args"])


def test_no_block_escapes_these_tests():
    assert languages() <= {"sh", "console", "toml", "sql", "json", "python", "yaml", "text"}
