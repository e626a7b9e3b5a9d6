"""A `[pipeline]` table of the type `dbt`."""

from typing import Any

from rocky_engine.loaders.config import PipelineConfig
from rocky_engine.settings import FilePath


class DbtConfig(PipelineConfig):
    project_dir: FilePath = "."
    profiles_dir: FilePath | None = None
    # The output of the profile that is production. See `production_target` for the default.
    production_target: str | None = None
    models: FilePath = ""  # Rocky's own models, if the pipeline has any

    @classmethod
    def normalize(cls, table: dict[str, Any]) -> dict[str, Any]:
        target = table.get("target")
        if target is not None and (not isinstance(target, dict) or "adapter" in target):
            raise ValueError(
                "a dbt pipeline writes where its profile says; remove `target`, and choose an "
                "output of the profile with --target"
            )
        return table
