"""--pipeline, --models and --var, which reach a command as one value."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any

from rocky_engine import api
from rocky_engine.cli.options import models_option, pipeline_option, variables_option


@dataclass(frozen=True)
class ModelFlags:
    """Which models a command works on, and the values of their variables."""

    pipeline: str | None
    models_dir: Path | None
    variables: dict[str, str]

    def graph(self, project: api.Project) -> api.Graph:
        """For a report. No SQL is run, so a variable needs no value."""
        chosen = project.pipeline(self.pipeline, self.models_dir)
        return api.compile_pipeline(chosen, self.variables, require_values=False)


def model_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the three flags, and passes them as `scope`."""

    @wraps(command)
    def with_scope(
        pipeline: str | None, models_dir: Path | None, variables: dict[str, str], **flags: Any
    ) -> None:
        command(scope=ModelFlags(pipeline, models_dir, variables), **flags)

    return pipeline_option(models_option(variables_option(with_scope)))
