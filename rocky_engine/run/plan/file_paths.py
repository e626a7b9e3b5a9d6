"""Refuses a run in which a relative path could give another result than the project's file."""

import glob
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rocky_engine.adapters.capabilities import Capability
from rocky_engine.errors import RunRefused
from rocky_engine.run.plan.context import RunContext
from rocky_engine.sql.paths import FilePath, relative_paths
from rocky_engine.sql.tokens import code_tokens


def check_file_paths(run: RunContext) -> None:
    """Raise if DuckDB could take a relative path from another folder than the project's.

    Paths in the project's SQL are joined to its root. Those in the warehouse's views and macros
    cannot be.
    """
    manifest = run.plan.graph.manifest
    root, here = manifest.root, _working_directory(manifest.root)
    if not manifest.adapter.can(Capability.LOCAL_FILES) or (
        here == root and not {"=", ","} & set(str(root))
    ):
        return
    for name in run.plan.selected:
        texts = dict(_texts(run, name))
        for text, place in texts.items():
            for path in relative_paths(text):
                problem = _partition_folder(path, root)
                if not problem and (place or not path.can_anchor):
                    problem = _other_file(path, "\n".join(texts), root, here)
                if problem:
                    message, hint = problem
                    file = run.plan.graph.models[name].spec.file
                    raise RunRefused(f"{place or 'it'} {message}", hint=hint, file=file, model=name)


def _working_directory(otherwise: Path) -> Path:
    try:
        return Path.cwd()
    except OSError:  # it was deleted, so it holds no file
        return otherwise


def _texts(run: RunContext, name: str) -> Iterator[tuple[str, str | None]]:
    """Yield all the SQL that a model runs, each text with the view or macro that it is in."""
    graph, catalog = run.plan.graph, run.catalog
    model = graph.models[name]
    yield from ((part.query.text, None) for part in graph.inlined(name))
    yield from ((check.query.text, None) for check in model.checks)
    if seed := model.spec.seed:
        yield from ((hook, None) for hook in seed.settings.pre_hook + seed.settings.post_hook)
    of_checks = (run.resolver.of_query(check.query) for check in model.checks)
    for inputs in (run.inputs[name], *of_checks):
        for view in inputs.views:
            if view not in run.plan.writes:
                yield catalog.relations[view].definition or "", f"the view {view.short}"
        for macro in inputs.macros:
            yield from (
                (overload.query, f"the macro {macro}()") for overload in catalog.macros[macro]
            )


def _partition_folder(path: FilePath, root: Path) -> tuple[str, str] | None:
    folder = next((part for part in root.parts if part.count("=") == 1), None)
    if not folder or not path.adds_partitions:
        return None
    if path.text and not path.can_anchor and not _files(path.text, root):
        return None  # it is a table's name
    return (
        f"reads a file under the folder {folder}, of which DuckDB would make a column",
        "rename the folder, or read the file with hive_partitioning = false",
    )


def _other_file(path: FilePath, sql: str, root: Path, here: Path) -> tuple[str, str] | None:
    # DuckDB tries the working directory first, unless the path is a glob. Then it tries the
    # project's folder, whose path it cuts at each comma, as if it were a list.
    is_glob = path.text is not None and glob.has_magic(path.text)
    for folder in [*([] if is_glob else [here]), *(here / part for part in str(root).split(","))]:
        candidates = _possible_paths(sql, root, folder) if path.text is None else [path.text]
        for name in (name for candidate in candidates for name in _files(candidate, folder)):
            if not ((root / name).exists() and (root / name).samefile(folder / name)):
                return (
                    f"{'reads' if path.text else 'may read'} {name!r}, which DuckDB would take "
                    f"from {folder} and not from the project",
                    "write the whole path there"
                    + (f", or start the command in {root}" if folder == here else ""),
                )
    return None


def _possible_paths(sql: str, root: Path, folder: Path) -> Iterator[str]:
    """Yield guesses at a computed path: the SQL's strings, and files that both folders have."""
    if folder == root:
        return
    strings = (token.text[1:-1] for token in code_tokens(sql) if token.text.startswith("'"))
    yield from (text for text in strings if not glob.has_magic(text))
    yield from (str(path) for path in _in_both(root, folder) if (path.suffix or path.name) in sql)


def _files(pattern: str, folder: Path) -> list[str]:
    found = glob.glob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207
    return [name for name in found if (folder / name).is_file()]


def _in_both(root: Path, here: Path, folder: Path = Path()) -> Iterator[Path]:
    """Yield the relative paths of the files that both folders have, but for hidden ones."""
    with suppress(OSError):
        for own in (root / folder).glob("[!.]*"):
            other = here / folder / own.name
            if other.is_file():
                yield folder / own.name
            elif other.is_dir() and not own.is_symlink() and not other.samefile(own):
                yield from _in_both(root, here, folder / own.name)
