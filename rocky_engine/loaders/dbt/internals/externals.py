"""Puts a pipeline's Rocky models into dbt's graph, as dbt's plugins do with external nodes.

So `ref` finds them, dbt's selectors cross them, and a failure of either kind holds back both.
"""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from dbt.adapters.factory import get_adapter
from dbt.artifacts.resources import FileHash
from dbt.flags import get_flags
from dbt.graph.queue import GraphQueue
from dbt.parser.base import RelationUpdate
from dbt.parser.manifest import ManifestLoader
from dbt.plugins.manager import PluginManager
from dbt.plugins.manifest import ModelNodeArgs

from rocky_engine.errors import ProjectError
from rocky_engine.hashing import digest
from rocky_engine.loaders.dbt.internals.command import Build
from rocky_engine.loaders.dbt.internals.wrapping import wrapped
from rocky_engine.loaders.dbt.nodes import DbtProject, RockyModel
from rocky_engine.model.graph import Graph
from rocky_engine.model.model import Model
from rocky_engine.sql.names import TableName, fold

_PACKAGE = "rocky"


@contextmanager
def announced(models: Sequence[Model]) -> Iterator[None]:
    """Have dbt's parse know these models by name."""

    def get_nodes(original: Any, manager: Any) -> Any:
        nodes = original(manager)
        for model in models:
            nodes.add_model(ModelNodeArgs(model.name, _PACKAGE, model.name, "", access="public"))
        return nodes

    def state_check(original: Any, loader: Any) -> Any:
        # dbt disables the tests of a model that it cannot find, and would keep them so.
        state = original(loader)
        names = digest(state.vars_hash.checksum, sorted(model.name for model in models))
        state.vars_hash = FileHash.from_contents(names)
        return state

    with (
        wrapped(PluginManager, "get_nodes", get_nodes),
        wrapped(ManifestLoader, "build_manifest_state_check", state_check),
    ):
        yield


def placed(build: Build, models: Sequence[Model]) -> DbtProject:
    """Return the project with these models, whose tables dbt's own macros have named.

    A part of a model's target is empty where its settings leave it out.
    """
    config, manifest = build.task.config, build.task.manifest
    # The project is read first: to that reader, a node with a file would be one of dbt's.
    project, found = build.project, []
    schema, alias, database = (
        RelationUpdate(config, manifest, part) for part in ("schema", "alias", "database")
    )
    for model in models:
        node, wanted = manifest.nodes[f"model.{_PACKAGE}.{model.name}"], model.target
        node.path = node.original_file_path = os.path.relpath(model.path, project.root)
        node.raw_code, node.description = model.sql, model.description or ""
        node.tags = [word for k, v in model.tags.items() for word in (k, v, f"{k}={v}") if word]
        node.config.materialized = "view" if model.is_view else "table"
        database(node, wanted.catalog or None)
        schema(node, wanted.schema or None)
        alias(node, None if wanted.table == model.name else wanted.table)
        table = TableName(node.database, node.schema, node.alias)
        node.relation_name = table.sql
        _refuse_unfiltered_batches(manifest, node.unique_id, model)
        sources = [source.id for source in project.sources if source.table == table]
        for reader in _readers(manifest, sources):
            reader.depends_on.add_node(node.unique_id)
        readers = tuple(reader.unique_id for reader in _readers(manifest, [node.unique_id]))
        found.append(
            RockyModel(
                id=node.unique_id,
                name=model.name,
                table_parts=table.parts,
                custom_schema=wanted.schema or None,
                readers=readers,
            )
        )
    return project.model_copy(update={"rocky_models": tuple(found)})


def _readers(manifest: Any, ids: Collection[str]) -> list[Any]:
    """Return the nodes and tests that read one of these, directly or through ephemeral models."""
    found = [n for n in manifest.nodes.values() if not {*ids}.isdisjoint(n.depends_on_nodes)]
    inlined = [node.unique_id for node in found if node.is_ephemeral_model]
    return found + _readers(manifest, inlined) if inlined else found


def _refuse_unfiltered_batches(manifest: Any, key: str, model: Model) -> None:
    """dbt filters a parent by the `event_time` in its config, which moved out with its file."""
    for reader in _readers(manifest, [key]):
        if reader.config.get("incremental_strategy") == "microbatch":
            raise ProjectError(
                f"it is built in batches, and each would read all rows of ref('{model.name}')",
                hint=f"declare the table of {model.name} as a source, with `event_time` if it is "
                "to be filtered, and read that",
                file=reader.original_file_path,
                model=reader.name,
            )


def link(build: Build, graph: Graph) -> None:
    """Tell dbt what each Rocky model reads. Call it before dbt selects."""
    project, manifest = build.project, build.task.manifest
    for model in project.rocky_models:
        read = graph.sources(model.name)
        manifest.nodes[model.id].depends_on.nodes = [
            *(project.ids[parent] for parent in graph.stored_parents(model.name)),
            *(source.id for source in project.sources if source.table in read),
        ]
    manifest.build_flat_graph()


def defer_sources(build: Build, tables: Mapping[str, TableName]) -> None:
    """Have each source that stands for one of these Rocky models give the table beside its name."""
    project = build.project
    moved = {model.table: tables.get(model.name) for model in project.rocky_models}
    for source in project.sources:
        if table := moved.get(source.table):
            entry = build.task.manifest.sources[source.id]
            entry.database, entry.schema, entry.identifier = table.parts


def waits(build: Build) -> dict[str, set[str]]:
    """Return, for each selected node or test, those that dbt would have it wait for."""
    order = build.task.job_queue.graph
    return {key: {*order.predecessors(key)} for key in order}


def run_in_stages(
    build: Build,
    stages: Sequence[Collection[str]],
    run_ours: Callable[[list[str]], Iterable[str]],
) -> None:
    """Have dbt's run take these sets of ids in turn. Each is either all dbt's or all Rocky's.

    `run_ours` gets the names of those that no failure holds back, while none of dbt's nodes runs.
    It returns the ones whose readers must not run.
    """
    task, project = build.task, build.project
    order, names = task.job_queue.graph, {model.id: model.name for model in project.rocky_models}
    task.num_nodes -= sum(key in names for key in order)

    def take_ours(stage: Collection[str]) -> bool:
        ready = [names[key] for key in stage if key not in task._skipped_children]
        failed = [project.ids[name] for name in run_ours(ready)] if ready else []
        for key in failed:
            task._skipped_children |= dict.fromkeys(task.graph.get_dependent_nodes(key))
        _list_again(task, [task.manifest.nodes[key] for key in stage])
        return not failed

    def execute_nodes(original: Any) -> Any:
        for stage in stages:
            if names.keys().isdisjoint(stage):
                task.job_queue = GraphQueue(order.subgraph(stage).copy(), task.manifest, {*stage})
                is_well = task.interpret_results(original())
            else:
                is_well = take_ours(stage)
            if get_flags().FAIL_FAST and not is_well:
                break
        return task.node_results

    task.execute_nodes = partial(execute_nodes, task.execute_nodes)


def _list_again(task: Any, nodes: Sequence[Any]) -> None:
    """Put new tables into dbt's list of relations, which macros ask instead of the warehouse."""
    adapter = get_adapter(task.config)
    known = {
        (fold(r.database), fold(r.schema), fold(r.identifier)) for r in adapter.cache.relations
    }
    if any(TableName(node.database, node.schema, node.alias).key not in known for node in nodes):
        with adapter.connection_named("master"):
            adapter.cache.clear()
            task.populate_adapter_cache(adapter)
