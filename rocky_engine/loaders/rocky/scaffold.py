"""The files of a new project."""

from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

from rocky_engine.documents import Document
from rocky_engine.errors import ProjectError

_SUFFIX = ".template"


class ProjectCreated(Document):
    command: str = "init"
    path: str
    files: tuple[str, ...]


def create_project(folder: Path) -> ProjectCreated:
    """Write a small working project. Nothing is written if any of its files is in the way."""
    if (folder / "dbt_project.yml").exists():
        raise ProjectError(
            f"{folder.absolute()} is a dbt project, which runs as it is",
            hint="run `rocky run --skip-unchanged` there, or choose another folder",
        )
    contents = _templates(files(__package__) / "starter", Path())
    for name in list(contents):
        if not (folder / name).exists():
            continue
        if name.name != ".gitignore":
            raise ProjectError(f"{folder / name} already exists", hint="choose another folder")
        del contents[name]
    try:
        for name, text in contents.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise ProjectError(f"cannot write {error.filename}: {error.strerror}") from None
    return ProjectCreated(path=str(folder), files=tuple(map(Path.as_posix, sorted(contents))))


def _templates(source: Traversable, prefix: Path) -> dict[Path, str]:
    contents: dict[Path, str] = {}
    for entry in source.iterdir():
        if entry.is_dir():
            contents |= _templates(entry, prefix / entry.name)
        else:
            contents[prefix / entry.name.removesuffix(_SUFFIX)] = entry.read_text(encoding="utf-8")
    return contents
