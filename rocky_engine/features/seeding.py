"""`rocky seed`: a run of the seeds alone, in which one that is broken stops no other."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from rocky_engine.adapters.adapter import Adapter
from rocky_engine.compiler.compiler import compile_manifest
from rocky_engine.documents import Document, Value
from rocky_engine.errors import ProjectError, RunRefused, did_you_mean
from rocky_engine.loaders.load import seeds_manifest
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.loaders.project import MODELS_OF
from rocky_engine.loaders.rocky.seeds import BrokenSeed, find_seeds
from rocky_engine.model.graph import Graph
from rocky_engine.model.manifest import Manifest
from rocky_engine.model.seed import Seed
from rocky_engine.paths import expand_home, label
from rocky_engine.run.options import RunOptions
from rocky_engine.run.result import RunResult
from rocky_engine.sql.names import fold
from rocky_engine.state.records import Execution, ModelStatus
from rocky_engine.stopwatch import Stopwatch
from rocky_engine.unused import UnmetGuard


class SeedTable(Value):
    name: str
    target: str  # empty when the sidecar could not be read
    rows: int = 0
    columns: int = 0
    duration_ms: int = 0
    skipped: bool | None = None
    warnings: tuple[str, ...] | None = None
    error: str | None = None


class SeedResult(Document):
    command: str = "seed"
    seeds_dir: str
    tables_loaded: int
    tables_skipped: int
    tables_failed: int
    duration_ms: int
    tables: tuple[SeedTable, ...]
    interrupted: bool | None = None


def load_seeds(
    pipeline: Pipeline,
    options: RunOptions,
    seeds_dir: Path | None,
    name: str | None,
    run: Callable[[Graph, RunOptions], RunResult],
    warn: Callable[[str], None],
) -> SeedResult:
    """Load the seeds. A seed's failure is in the result; only a refusal is raised.

    `run` is `runs.run`, or a caller's way of following it.
    """
    pipeline.refuse_dbt("`rocky seed`", "run `rocky run --select resource_type:seed`")
    watch, project = Stopwatch(), pipeline.project
    folder = project.root / expand_home(seeds_dir or "seeds")
    if seeds_dir and not folder.is_dir():
        folder = seeds_dir.absolute()
    if pipeline.replication:
        pipeline = project.pipeline(pipeline.name + MODELS_OF)  # its adapter, without its copies
    found = find_seeds(pipeline, folder)
    for problem in found.unused:
        if isinstance(problem, UnmetGuard):
            raise problem  # any of the seeds may be the one that lacks its settings
        warn(str(problem))
    every = [_if_writable(seed, pipeline.adapter) for seed in found.seeds]
    chosen = every if name is None else _named(every, name, folder)
    if not chosen:
        warn(f"{folder} holds no .csv or .tsv file")

    paths = {seed.path for seed in chosen}
    manifest = seeds_manifest(pipeline, folder, [seed for seed in every if isinstance(seed, Seed)])
    seeds = {node.name: node.seed for node in manifest.models if node.seed and node.path in paths}
    _refuse_targets_of_models(manifest, [*seeds.values()])
    result = None
    if seeds:
        graph = compile_manifest(manifest, options.variables)
        result = run(graph, replace(options, models=tuple(seeds)))
    executions, warnings = (result.executions, result.warnings or ()) if result else ((), ())
    by_path = {}
    for execution in executions:
        loaded = seeds[execution.model_name]
        by_path[loaded.path] = _table(loaded, execution, warnings)
    for seed in chosen:
        if isinstance(seed, BrokenSeed):
            by_path[seed.path] = SeedTable(name=seed.name, target="", error=str(seed.error))
    tables = tuple(by_path[path] for path in sorted(by_path))
    failed = sum(table.error is not None for table in tables)
    skipped = sum(bool(table.skipped) for table in tables)
    return SeedResult(
        seeds_dir=str(folder),
        tables_loaded=len(tables) - failed - skipped,
        tables_skipped=skipped,
        tables_failed=failed,
        duration_ms=watch.ms,
        tables=tables,
        interrupted=True if result and result.interrupted else None,
    )


def _if_writable(seed: Seed | BrokenSeed, adapter: Adapter) -> Seed | BrokenSeed:
    """Return a seed for another catalog as broken, or the run would be refused for them all."""
    catalog = adapter.namespace.catalog
    if isinstance(seed, BrokenSeed) or not adapter.databases or seed.target.key[0] == fold(catalog):
        return seed
    error = ProjectError(
        f"the seed writes to the catalog '{seed.target.catalog}', but only '{catalog}' can be "
        "written",
        hint="a DuckDB catalog is named after its file; correct `catalog` or leave it out",
        file=label(seed.path.with_name(seed.sidecar), seed.root),
    )
    return BrokenSeed(seed.path.stem, seed.path, error)


def _named(seeds: list[Seed | BrokenSeed], name: str, folder: Path) -> list[Seed | BrokenSeed]:
    by_name = [seed for seed in seeds if fold(seed.name) == fold(name)]
    chosen = by_name or [seed for seed in seeds if name in (seed.path.stem, seed.path.name)]
    if not chosen:
        names = [seed.name for seed in seeds]
        known = f"the seeds are {', '.join(names)}" if names else f"{folder} holds none"
        raise ProjectError(f"unknown seed '{name}'", hint=did_you_mean(name, names, known))
    return chosen


def _refuse_targets_of_models(manifest: Manifest, seeds: Sequence[Seed]) -> None:
    """Refuse a seed whose table a model writes too. This graph has no models to show that."""
    by_target = {seed.target: seed for seed in seeds}
    for model in manifest.models_beside():
        if not model.follows and (seed := by_target.get(model.target)):
            raise RunRefused(
                f"model {model.name} ({model.file}) also writes {seed.target}",
                hint="give one of them another `target.table` or `target.schema`",
                file=seed.file,
            )


def _table(seed: Seed, execution: Execution, warnings: Sequence[str]) -> SeedTable:
    return SeedTable(
        name=seed.name,
        target=str(seed.target),
        rows=execution.row_count or 0,
        columns=execution.column_count or 0,
        duration_ms=execution.duration_ms,
        skipped=execution.status is ModelStatus.SKIPPED or None,
        warnings=tuple(text for text in warnings if text.startswith(f"{seed.file}: ")) or None,
        error=execution.error,
    )
