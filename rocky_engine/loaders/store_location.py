"""Where a project's state store is."""

from dataclasses import dataclass
from pathlib import Path

from rocky_engine.errors import ProjectError, UsageError
from rocky_engine.loaders.config import DBT
from rocky_engine.loaders.project import Project
from rocky_engine.state.address import (
    NAMESPACE,
    NAMESPACES_FOLDER,
    STORE_NAME,
    PostgresUrl,
    StoreAddress,
    parse_address,
)


@dataclass(frozen=True)
class StoreLocation:
    path: StoreAddress
    warning: str | None = None


def locate_store(
    project: Project,
    *,
    namespace: str | None = None,
    pipeline: str | None = None,
    working_dir: Path | None = None,
) -> StoreLocation:
    """Return the store: at `[state] url`, beside the models or, deprecated, in `working_dir`."""
    home, shared = _home(project), configured_url(project)
    if namespace is None and project.config.state.namespacing == "pipeline":
        if pipeline is None and len(project.pipelines) > 1:
            raise ProjectError(
                "each pipeline of this project has a state store of its own",
                hint="pass --state-namespace with the pipeline's name",
            )
        namespace = pipeline or next(iter(project.pipelines))
    if namespace is not None:
        if not NAMESPACE.fullmatch(namespace):
            raise UsageError(
                f"{namespace!r} is not a valid state namespace",
                hint="use letters, digits, _, - and .",
            )
        if shared:
            return StoreLocation(shared.in_namespace(namespace))
        return StoreLocation(home / NAMESPACES_FOLDER / f"{namespace}.db")
    if shared:
        return StoreLocation(shared)

    canonical = home / STORE_NAME
    legacy = working_dir / STORE_NAME if working_dir else canonical
    if not legacy.exists() or legacy.resolve() == canonical.resolve():
        theirs = canonical.with_suffix(".redb")
        if theirs.exists() and not canonical.exists():
            return StoreLocation(canonical, f"{theirs} is not read, so the history starts afresh")
        return StoreLocation(canonical)
    if canonical.exists():
        return StoreLocation(
            legacy,
            f"there are two state stores; using {legacy} and ignoring {canonical}. They cannot be "
            "merged: delete one",
        )
    return StoreLocation(
        legacy, f"a state store in the working directory is deprecated; move {legacy} to {home}"
    )


def configured_url(project: Project) -> PostgresUrl | None:
    config = project.config.state
    if config.backend != "postgres" or config.url is None:
        return None
    try:
        address = parse_address(config.url.get_secret_value())
    except UsageError as error:
        message = f"`state.url`: {error.message}"
        raise ProjectError(message, hint=error.hint, file=project.file, key="state.url") from None
    assert isinstance(address, PostgresUrl)
    return address


def _home(project: Project) -> Path:
    names = project.transformations
    if names and project.pipelines[names[0]].type == DBT:
        return project.root
    folder = project.models_location(names[0])[0] if names else project.root / "models"
    return folder if folder.is_dir() else project.root
