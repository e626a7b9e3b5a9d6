"""Puts a pipeline's Rocky models into dbt's graph, as dbt's plugins do with external nodes.

So `ref` finds them, dbt's selectors cross them, and a failure of either kind holds back both.
"""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from dbt.adapters.factory import get_adapter
from dbt.artifacts.resources import FileHash
from dbt.clients.jinja import get_rendered
from dbt.context.configured import generate_schema_yml_context
from dbt.context.docs import generate_runtime_docs_context
from dbt.contracts.graph.manifest import Manifest
from dbt.flags import get_flags
from dbt.graph.queue import GraphQueue
from dbt.parser.base import RelationUpdate
from dbt.parser.manifest import ManifestLoader
from dbt.parser.schema_renderer import SchemaYamlRenderer
from dbt.parser.schemas import ModelPatchParser
from dbt.plugins.manager import PluginManager
from dbt.plugins.manifest import ModelNodeArgs

from rocky_engine.errors import ProjectError
from rocky_engine.hashing import digest
from rocky_engine.loaders.dbt.internals.command import Build
from rocky_engine.loaders.dbt.internals.wrapping import wrapped
from rocky_engine.loaders.dbt.nodes import DbtProject, RockyModel
from rocky_engine.loaders.dbt.reading import as_json, emails_of
from rocky_engine.model.graph import Graph
from rocky_engine.model.model import Model
from rocky_engine.paths import label
from rocky_engine.sql.names import TableName, fold

_PACKAGE = "rocky"
_DESCRIBING = {"tags", "meta", "group", "docs", "access"}


@contextmanager
def announced(models: Sequence[Model]) -> Iterator[None]:
    """Have dbt's parse know these models by name."""
    names = {model.name for model in models}

    def get_nodes(original: Any, manager: Any) -> Any:
        nodes = original(manager)
        for model in models:
            nodes.add_model(ModelNodeArgs(model.name, _PACKAGE, model.name, "", access="public"))
        return nodes

    def state_check(original: Any, loader: Any) -> Any:
        # dbt disables the tests of a model that it cannot find, and would keep them so.
        state = original(loader)
        state.vars_hash = FileHash.from_contents(digest(state.vars_hash.checksum, sorted(names)))
        return state

    def parse_patch(original: Any, parser: Any, block: Any, refs: Any) -> None:
        # dbt warns that it finds no model for the entry. Of its other settings, that is true.
        if not (block.target.name in names and block.target.config.keys() <= _DESCRIBING):
            original(parser, block, refs)

    def resolve_ref(original: Any, manifest: Any, reader: Any, name: str, *where: Any) -> Any:
        # A `ref` may name the package that the model was moved out of.
        found, (package, version, *projects) = original(manifest, reader, name, *where), where
        if name in names and package in projects and not hasattr(found, "unique_id"):
            return original(manifest, reader, name, _PACKAGE, version, *projects)
        return found

    with (
        wrapped(PluginManager, "get_nodes", get_nodes),
        wrapped(ManifestLoader, "build_manifest_state_check", state_check),
        wrapped(ModelPatchParser, "parse_patch", parse_patch),
        wrapped(Manifest, "resolve_ref", resolve_ref),
    ):
        yield


def placed(build: Build, models: Sequence[Model], folder: Path) -> DbtProject:
    """Return the project with these models, whose tables dbt's own macros have named.

    A part of a model's target is empty where its settings leave it out.
    """
    config, manifest = build.task.config, build.task.manifest
    # The project is read first: to that reader, a node with a file would be one of dbt's.
    project, found = build.project, []
    schema, alias, database = (
        RelationUpdate(config, manifest, part) for part in ("schema", "alias", "database")
    )
    groups = {group.name: group.to_dict() for group in manifest.groups.values()}
    for model in models:
        node, wanted = manifest.nodes[f"model.{_PACKAGE}.{model.name}"], model.target
        node.path = node.original_file_path = os.path.relpath(model.path, project.root)
        # To selectors and macros, `folder` is one more of the project's folders of models.
        node.package_name = project.name
        node.fqn = [project.name, *Path(os.path.relpath(model.path, folder)).parts[:-1], model.name]
        _refuse_namesake(project, model)
        _describe(config, manifest, node)
        tags, node.raw_code = tuple(node.tags), model.sql
        node.tags += [word for k, v in model.tags.items() for word in (k, v, f"{k}={v}") if word]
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
                description=node.description,
                tags=tags,
                meta=as_json(node.meta),
                group=node.config.group,
                group_emails=emails_of(groups.get(node.config.group, {})),
            )
        )
    return project.model_copy(update={"rocky_models": tuple(found)})


def _refuse_namesake(project: DbtProject, model: Model) -> None:
    for node in (node for node in project.nodes if fold(node.name) == fold(model.name)):
        file = label(node.path, project.root)
        raise ProjectError(
            f"dbt's {file} has the same model name",
            hint="to move that model over, delete its file or set `enabled: false` on it; or else "
            "rename one of the two",
            file=model.file,
            model=model.name,
        )


def _describe(config: Any, manifest: Any, node: Any) -> None:
    """Give a Rocky model the description, tags, group and meta of its entry in dbt's YAML."""
    for file in manifest.files.values():
        entries = getattr(file, "dfy", {}).get("models") or ()
        for written in (entry for entry in entries if entry.get("name") == node.name):
            context = generate_schema_yml_context(config, file.project_name)
            entry = SchemaYamlRenderer(context, "models").render_data(written)
            settings, docs = entry.get("config") or {}, (config, node, manifest, file.project_name)
            text, tags = entry.get("description") or "", settings.get("tags") or []
            node.description = get_rendered(text, generate_runtime_docs_context(*docs))
            node.tags = [tags] if isinstance(tags, str) else [*tags]
            node.meta = node.config.meta = {**entry.get("meta", {}), **(settings.get("meta") or {})}
            node.config.group = settings.get("group")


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
