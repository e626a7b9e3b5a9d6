"""Finds the variables that were given a value and that no model of the project uses."""

from collections.abc import Iterator, Mapping

from rocky_engine.errors import ProjectError, SqlError, did_you_mean
from rocky_engine.model.manifest import Manifest
from rocky_engine.sql.dialects import Dialect
from rocky_engine.sql.placeholders import VARIABLE_NAME, find_variables


def unknown_variables(manifest: Manifest, given: Mapping[str, str]) -> Iterator[ProjectError]:
    """A misspelt name would otherwise build with the default, in silence."""
    names = given.keys() | manifest.settings.vars.keys()
    own = [model for model in manifest.models if model.is_template] if names else []
    used = {name for model in own for name in variable_names(model.sql, model.dialect)}
    if names - used:
        used.update(manifest.variables_in_use())
    for name in sorted(names - used):
        is_given = name in given
        where = "" if is_given else " under [vars]"
        yield ProjectError(
            f"no model uses the variable '{name}'{where}",
            hint=did_you_mean(name, used, f"remove it, or read it in a model as @var({name})"),
            file=None if is_given else manifest.file,
        )


def variable_names(sql: str, dialect: Dialect) -> list[str]:
    try:
        return [variable.name for variable in find_variables(sql, dialect)]
    except SqlError:
        # The model has an error of its own, and any word in it may be meant as a variable.
        return VARIABLE_NAME.findall(sql)
