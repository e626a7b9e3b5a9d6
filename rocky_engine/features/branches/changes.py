"""Which models differ between a commit and the working tree."""

from collections.abc import Mapping
from enum import StrEnum

from rocky_engine.documents import Value
from rocky_engine.errors import RockyError, RunRefused
from rocky_engine.features.branches.git import Repository
from rocky_engine.loaders.load import compile_pipeline
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.loaders.project import load_project
from rocky_engine.model.graph import CompiledModel, Graph, reachable
from rocky_engine.sql.names import fold


class Change(StrEnum):
    NEW = "new"
    LOGIC = "logic"
    TARGET = "target"
    UPSTREAM = "upstream"


class ChangedModel(Value):
    model: str
    change: Change


def compile_at(
    repository: Repository, commit: str, ref: str, pipeline: Pipeline, variables: Mapping[str, str]
) -> Graph | None:
    """The pipeline as it was in that commit, or None if it did not exist yet."""
    project = pipeline.project
    with repository.copy_of(commit, project.file) as root:
        if not (root / project.file).exists():
            return None
        try:
            base = load_project(root / project.file)
            name = pipeline.name
            if len(base.pipelines) == len(project.pipelines) == 1:
                [name] = base.pipelines  # it may have been renamed
            if name not in base.transformations or not base.models_location(name)[0].is_dir():
                return None
            # A variable that only the base uses needs no value: its SQL is never run.
            return compile_pipeline(
                base.pipeline(name), variables, require_values=False, refuse_unused=False
            )
        except RockyError as error:
            raise RunRefused(
                f"the project does not compile at {ref}, so there is nothing to compare with; pass "
                f"another --base, or build a selection with `rocky run --branch`\n{error}"
            ) from None


def changed_models(base: Graph | None, head: Graph) -> tuple[ChangedModel, ...]:
    """The stored models that differ, and those below them, in build order."""
    before = {fold(name): base.models[name] for name in base.stored} if base else {}
    # An ephemeral model needs no look of its own: its logic is in the keys of its readers.
    changes = {
        name: change
        for name in head.stored
        if (change := _change(before.get(fold(name)), head.models[name]))
    }
    affected = reachable(changes, head.children)
    return tuple(
        ChangedModel(model=name, change=changes.get(name, Change.UPSTREAM))
        for name in head.stored
        if name in affected
    )


def removed_models(base: Graph | None, head: Graph) -> tuple[str, ...]:
    """The models that had a table and no longer have one."""
    kept = set(map(fold, head.stored))
    return tuple(sorted(name for name in base.stored if fold(name) not in kept)) if base else ()


def _change(before: CompiledModel | None, after: CompiledModel) -> Change | None:
    if before is None:
        return Change.NEW
    if before.bound_key != after.bound_key:
        return Change.LOGIC
    return Change.TARGET if before.spec.target != after.spec.target else None
