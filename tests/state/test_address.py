"""URLs as addresses. Nothing here connects to a server."""

import subprocess
import sys
from pathlib import Path

import pytest

from rocky_engine.errors import UsageError
from rocky_engine.state.address import parse_address, with_password

SHOWN = "postgresql://ann@127.0.0.1:1/db"


@pytest.mark.parametrize(
    ("text", "password"),
    [
        ("postgresql://ann:s3cret@127.0.0.1:1/db", "s3cret"),
        ("postgres://ann:s3@c:r#t@127.0.0.1:1/db", "s3@c:r#t"),
        ("postgresql://ann:s3[c=r+t@127.0.0.1:1/db", "s3[c=r+t"),
        ("postgresql+psycopg://ann:s3%2Fcret@127.0.0.1:1/db", "s3/cret"),
        ("postgresql://ann@127.0.0.1:1/db?password=s3+cret", "s3+cret"),
        (Path("postgresql://ann:s3cret@127.0.0.1:1/db"), "s3cret"),
    ],
)
def test_a_url_keeps_its_password_out_of_its_text(text, password):
    url = parse_address(text)
    assert (str(url), repr(url)) == (SHOWN, f"PostgresUrl('{SHOWN}')")
    assert url.secrets == (("password", password),)
    assert parse_address(str(url)) == url


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://ann:s3/cret@127.0.0.1/db",
        "postgresql://ann:12?cret@127.0.0.1/db",
        "postgresql://ann:s3cret/db",
        "postgresql://127.0.0.1/db?password=s3&cret=1",
        "postgresql://127.0.0.1/db&password=s3cret",
        "postgresql://ann:s3cret%00@127.0.0.1/db",
        "postgresql://ann:s3cret@127.0.0.1/db?schema=a%22b",
        "postgresql://ann:s3cret@127.0.0.1/db?timeout=0",
        "postgresql://ann:s3cret@127.0.0.1/db?namespace=",
        "mysql://ann:s3cret@127.0.0.1/db",
        "host=127.0.0.1 password=s3cret",
    ],
)
def test_a_malformed_address_is_refused_without_being_repeated(project, text):
    for arguments in (["--state-path", text, "history"], ["run", "--defer-to-state", text]):
        error = project.refused(*arguments, code=2)
        assert "valid" in error and "cret" not in error
    project.configure(f'[state]\nbackend = "postgres"\nurl = "{text}"')
    error = project.refused("history")
    assert "rocky.toml" in error and "url" in error and "cret" not in error


def test_a_namespace_is_a_schema_whose_name_is_never_cut_short():
    url = parse_address(SHOWN)
    assert parse_address(str(url.in_namespace("ci"))).schema == "rocky_state__ci"
    with pytest.raises(UsageError, match="63"):
        url.in_namespace("n" * 60)


def test_a_password_is_lent_only_to_the_same_user_and_server():
    known = [parse_address("postgresql://ann:s3cret@127.0.0.1:1/other?schema=s")]
    assert with_password(parse_address(SHOWN), known).secrets == known[0].secrets
    for other in (SHOWN.replace("ann", "bob"), SHOWN.replace(":1", ":2"), f"{SHOWN}?port=2"):
        assert not with_password(parse_address(other), known).secrets


@pytest.mark.parametrize("backend", ["s3", "gcs", "valkey", "tiered"])
def test_other_backends_point_to_postgres(project, backend):
    project.configure(f'[state]\nbackend = "{backend}"')
    assert 'backend = "postgres"' in project.refused("run")


def test_a_url_without_the_backend_is_an_error(project):
    project.model("a", "SELECT 1")
    project.configure(f'[state]\nurl = "{SHOWN}"')
    assert "`state.url` has no effect" in project.refused("run")
    project.configure(f'[state]\nbackend = "local"\nurl = "{SHOWN}"')
    assert "`state.url` has no effect" in project.run().stderr


def test_only_a_url_needs_the_driver(project):
    def rocky(*arguments):
        script = (
            "import sys; sys.modules['psycopg'] = None; import rocky_engine.cli.main as m; m.main()"
        )
        command = [sys.executable, "-c", script, *arguments]
        return subprocess.run(command, cwd=project.root, capture_output=True, text=True)

    project.model("a", "SELECT 1")
    assert rocky("run").returncode == 0
    error = rocky("--state-path", SHOWN, "history").stderr
    assert "rocky-dagster[postgres]" in error and "Traceback" not in error
