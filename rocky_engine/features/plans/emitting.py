"""`rocky emit-sql`: the statements of a run, as one script or as a file for each model."""

from pathlib import Path

from pydantic import Field

from rocky_engine.documents import Document
from rocky_engine.errors import RockyError
from rocky_engine.features.plans.statements import PlannedStatement, create_schemas, statements
from rocky_engine.features.running.planning import plan_for
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.run.options import RunOptions


class Emitted(Document):
    command: str = "emit-sql"
    statements: tuple[PlannedStatement, ...]
    create_schemas: tuple[str, ...] = Field(exclude=True)
    warnings: tuple[str, ...] = Field(exclude=True)

    @property
    def script(self) -> str:
        schemas = "".join(f"{sql};\n" for sql in self.create_schemas)
        return "\n".join(
            [schemas, *(f"-- {each.model}\n{each.sql};\n" for each in self.statements)]
        )


def emit_sql(pipeline: Pipeline, options: RunOptions) -> Emitted:
    plan = plan_for(pipeline, options)
    return Emitted(
        statements=statements(plan),
        create_schemas=tuple(create_schemas(plan)),
        warnings=tuple(plan.warnings),
    )


def save_statements(pipeline: Pipeline, emitted: Emitted, folder: Path) -> None:
    # There the files would replace the models, or be taken for more of them.
    if folder.resolve().is_relative_to(pipeline.models_dir.resolve()):
        raise RockyError("--out-dir is inside the models directory", hint="name another folder")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for each in emitted.statements:
            (folder / f"{each.model}.sql").write_text(f"{each.sql};\n", encoding="utf-8")
    except OSError as error:
        raise RockyError(
            f"cannot write {error.filename}: {error.strerror}",
            hint="give --out-dir a folder you can write to",
        ) from None
