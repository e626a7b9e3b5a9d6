"""Runs `data/seed.sql`, the script that gives the database in memory its sources."""

from collections.abc import Callable, Iterator
from pathlib import Path

from rocky_engine.errors import ProjectError, WarehouseError
from rocky_engine.loaders.files import read_text
from rocky_engine.sql.paths import with_project_paths
from rocky_engine.sql.tokens import Token, code_tokens, line_at

SEED_SCRIPT = "data/seed.sql"


def has_seed_script(root: Path) -> bool:
    return (root / SEED_SCRIPT).is_file()


def run_seed_script(execute: Callable[[str], object], root: Path) -> None:
    script = read_text(root / SEED_SCRIPT, SEED_SCRIPT)
    data = script.encode()
    for tokens in _statements(code_tokens(script)):
        sql = data[tokens[0].start : tokens[-1].end].decode()
        if _leaves_memory(tokens):
            raise ProjectError(
                f"this {tokens[0].text.upper()} would reach a file, and the script runs in memory",
                hint="create the tables with CREATE TABLE; the project's catalogs already exist",
                file=SEED_SCRIPT,
                line=line_at(script, tokens[0].start),
            )
        try:
            execute(with_project_paths(sql, root))
        except WarehouseError as error:
            if tokens[0].is_word("ATTACH") and "already exists" in error.message:
                continue
            raise ProjectError(
                error.message,
                hint="correct the statement; the script starts from an empty database",
                file=SEED_SCRIPT,
                line=line_at(script, tokens[0].start),
            ) from None


def _statements(tokens: list[Token]) -> Iterator[list[Token]]:
    ends = [index for index, token in enumerate(tokens) if token.text == ";"]
    for before, end in zip([-1, *ends], [*ends, len(tokens)], strict=True):
        if end > before + 1:
            yield tokens[before + 1 : end]


def _leaves_memory(tokens: list[Token]) -> bool:
    """A script that is also used to fill the warehouse may attach it, or write files."""
    if tokens[0].is_word("ATTACH"):
        return not any(token.text.startswith("':memory:") for token in tokens)
    if tokens[0].is_word("COPY"):
        depth = 0
        for token in tokens:
            depth += (token.text == "(") - (token.text == ")")
            if depth == 0 and token.is_word("FROM", "TO"):
                return token.is_word("TO")
    return tokens[0].is_word("EXPORT")
