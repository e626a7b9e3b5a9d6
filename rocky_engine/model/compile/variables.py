"""Finds the variables that were given a value and that no model of the project uses."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from rocky_engine.errors import ProjectError, RockyError, SqlError, did_you_mean
from rocky_engine.loaders.files import read_text
from rocky_engine.loaders.project import Project
from rocky_engine.loaders.rocky.model_files import model_paths
from rocky_engine.model.model import Model
from rocky_engine.sql.dialects import Dialect
from rocky_engine.sql.placeholders import VARIABLE_NAME, find_variables


def unknown_variables(
    project: Project, models: Iterable[Model], given: Mapping[str, str]
) -> Iterator[ProjectError]:
    """A misspelt name would otherwise build with the default, in silence."""
    names = given.keys() | project.config.vars.keys()
    own = [model for model in models if not model.copy] if names else []
    used = {name for model in own for name in _names(model.sql, model.dialect)}
    if names - used:
        used.update(_used_anywhere(project))
    for name in sorted(names - used):
        is_given = name in given
        where = "" if is_given else " under [vars]"
        yield ProjectError(
            f"no model uses the variable '{name}'{where}",
            hint=did_you_mean(name, used, f"remove it, or read it in a model as @var({name})"),
            file=None if is_given else project.file,
        )


def _used_anywhere(project: Project) -> Iterator[str]:
    """Only the SQL is read, so a broken sidecar in another pipeline hides none of its variables."""
    for name in project.transformations:
        # What cannot be read cannot run, and says so when it is its turn.
        with suppress(RockyError):
            pipeline = project.pipeline(name)
            for path in model_paths(pipeline):
                try:
                    yield from _names(read_text(path, path.name), pipeline.dialect)
                except ProjectError:
                    yield from project.config.vars  # it may use any of them


def _names(sql: str, dialect: Dialect) -> list[str]:
    try:
        return [variable.name for variable in find_variables(sql, dialect)]
    except SqlError:
        # The model has an error of its own, and any word in it may be meant as a variable.
        return VARIABLE_NAME.findall(sql)
