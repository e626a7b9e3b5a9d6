"""Each table of a replication pipeline as a model, so that one runner writes every table."""

import glob
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import chain
from typing import Any

from rocky_engine.errors import ProjectError
from rocky_engine.hashing import digest
from rocky_engine.loaders.environment import environment_digest
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.loaders.replication.checks import check_texts
from rocky_engine.loaders.replication.config import InlineChecks, ReplicationConfig, TableOverride
from rocky_engine.loaders.replication.schema_pattern import Components, fill
from rocky_engine.model.config import Evidence
from rocky_engine.model.freshness import Freshness
from rocky_engine.model.manifest import DisabledTable, Manifest
from rocky_engine.model.model import Labels, Model
from rocky_engine.model.strategy import (
    FullRefresh,
    Incremental,
    MaterializedView,
    Merge,
    Strategy,
    View,
)
from rocky_engine.sql.names import IDENTIFIER, TableName, fold
from rocky_engine.sql.rewrite import subquery
from rocky_engine.unused import UnmetGuard, Unused


def load(pipeline: Pipeline, manifest: Manifest) -> Manifest:
    """Return the manifest with a model for each table that was last discovered."""
    config, found = pipeline.require_replication("a copy"), candidates(pipeline)
    models, errors = [], []
    for table in filter(lambda table: table.is_enabled, found):
        try:
            models.append(table.model())
        except ProjectError as error:
            error.file, error.key = manifest.file, error.key or f"pipeline.{manifest.name}"
            errors.append(error)
    # A count or a maximum would miss an update, so a copy goes only by content.
    pruning = {"skip_unchanged": config.prune_unchanged, "skip_evidence": Evidence.CONTENT}
    run = manifest.settings.run.model_copy(update=pruning)
    pattern = config.source.schema_pattern
    no_models = ProjectError(
        f"the pipeline {pipeline.name} knows of no table to copy",
        hint="`rocky discover` looks for schemas that fit `source.schema_pattern`",
    )
    return replace(
        manifest,
        models=tuple(models),
        errors=tuple(errors),
        unused=tuple(_unused_settings(config, found, manifest.file)) if found else (),
        no_models=no_models,
        disabled=tuple(
            DisabledTable(table.source, table.asset_key, table.labels)
            for table in found
            if not table.is_enabled
        ),
        filter_keys=(*pattern.names, "id", "table"),
        unlisted_prefix=None if pipeline.sources else pattern.prefix,
        has_user_sql=False,
        reports_table_count=True,
        settings=manifest.settings.model_copy(update={"run": run}),
        stops_at_first_failure=config.execution.fail_fast,
    )


@dataclass(frozen=True)
class Candidate:
    """A discovered table, with the overrides that apply to it, best first."""

    pipeline: Pipeline
    config: ReplicationConfig
    checks: InlineChecks  # none, unless they are enabled
    source: TableName
    components: Components
    columns: tuple[str, ...] | None
    overrides: tuple[TableOverride, ...]
    namesakes: tuple[TableName, ...] = ()  # other sources' tables, for `cross_source_overlap`

    def has_column(self, name: str) -> bool:
        return self.columns is None or fold(name) in map(fold, self.columns)

    @property
    def labels(self) -> Labels:
        return {"id": (self.source.schema,), "table": (self.source.table,), **self._parts}

    @property
    def asset_key(self) -> tuple[str, ...]:
        return (self.pipeline.source_type, *chain(*self._parts.values()), self.source.table)

    @property
    def _parts(self) -> Labels:
        return {key: (v,) if isinstance(v, str) else v for key, v in self.components.items()}

    @property
    def is_enabled(self) -> bool:
        return self._overridden("enabled") is not False

    @property
    def timestamp_column(self) -> str:
        return str(self._overridden("timestamp_column") or self.config.timestamp_column)

    @property
    def target(self) -> TableName:
        target, components = self.config.target, self.components
        separator = target.separator or self.config.source.schema_pattern.separator
        catalog = fill(target.catalog_template, components, separator)
        schema = fill(target.schema_template, components, separator)
        return TableName(
            catalog or self.pipeline.adapter.namespace.catalog, schema, self.source.table
        )

    def model(self) -> Model:
        project, dialect, source = self.pipeline.project, self.pipeline.adapter.dialect, self.source
        self._refuse_a_loop()
        added = "".join(
            f", CAST({subquery(column.value)} AS {column.type}) AS {dialect.quote(column.name)}"
            for column in self.config.metadata_columns
        )
        name, checks = _model_name(source), self.checks
        assertions = (test for test in checks.assertions if fold(test.table) == fold(source.table))
        inline = check_texts(checks, dialect, name, source, self.namesakes, self.has_column)
        return Model(
            name=name,
            path=project.root / project.file,
            file=project.file,
            sql=f"SELECT *{added} FROM {dialect.table(source)}",
            target=self.target,
            strategy=self._strategy(),
            dialect=dialect,
            is_template=False,  # an @ is part of a name in the source
            follows=source,
            added_columns=tuple(column.name for column in self.config.metadata_columns),
            tests=tuple(
                test.model_copy(update={"severity": checks.severity(test)}) for test in assertions
            ),
            checks=tuple(inline),
            freshness=self._freshness(),
            anomaly_threshold_pct=checks.anomaly_threshold_pct if checks.enabled else 0,
            description=f"A copy of {source.short}.",
            tags={k: v for k, v in self.components.items() if isinstance(v, str)},
            labels=self.labels,
            own_asset_key=self.asset_key,
            tenant="/".join(self._parts.get("tenant", ())) or None,
            target_environment=environment_digest(self._target_variables()),
        )

    def _target_variables(self) -> set[str]:
        pipeline = self.pipeline
        names = set() if self.config.target.catalog_template else set(pipeline.catalog_variables)
        for key in ("catalog_template", "schema_template", "separator"):
            names |= pipeline.project.variables_in("pipeline", pipeline.name, "target", key)
        return names

    def _overridden(self, key: str) -> Any:
        values = (getattr(rule, key) for rule in self.overrides)
        return next((value for value in values if value is not None), None)

    def _strategy(self) -> Strategy:
        config = self.config
        match self._overridden("strategy") or config.strategy:
            case "incremental":
                return Incremental(
                    type="incremental",
                    timestamp_column=self.timestamp_column,
                    late_rows=self._overridden("late_rows") or config.late_rows,
                )
            case "view":
                return View(type="view")
            case "materialized_view":
                return MaterializedView(type="materialized_view")
            case "full_refresh":
                return FullRefresh()
        fallback = self._overridden("merge_keys_fallback") or config.merge_keys_fallback
        if key := self._overridden("merge_keys") or config.merge_keys or fallback:
            return Merge(type="merge", unique_key=key)
        raise ProjectError(
            f"{self.source.short} is to be merged, but has no key",
            hint="set `merge_keys` on the pipeline, or in a [[table_overrides]] for it",
        )

    def _freshness(self) -> Freshness | None:
        rule, column = self.checks.freshness, self.timestamp_column
        if rule is None or not self.has_column(column):
            return None
        severity = self.checks.severity(rule)
        return Freshness(
            time_column=column, max_lag_seconds=rule.threshold_seconds, severity=severity
        )

    def _refuse_a_loop(self) -> None:
        target, source = self.target, self.source
        if target.key[0] == source.key[0] and self.config.source.schema_pattern.parse(
            target.schema
        ):
            raise ProjectError(
                f"the target schema {target.schema} fits `source.schema_pattern`, so the copies "
                "would be copied in turn",
                hint="change `target.schema_template`, or narrow the pattern's `prefix`",
            )


def candidates(pipeline: Pipeline) -> list[Candidate]:
    """Return the tables that were last discovered, with their settings. At first there are none."""
    found = list(_discovered(pipeline))
    compared: dict[str, list[TableName]] = {}  # by name, the tables whose keys must not overlap
    for table in found:
        rule = table.checks.overlap
        if rule and table.is_enabled and all(map(table.has_column, rule.keys)):
            compared.setdefault(fold(table.source.table), []).append(table.source)
    return [
        replace(table, namesakes=tuple(other for other in group if other != table.source))
        if table.source in (group := compared.get(fold(table.source.table), []))
        else table
        for table in found
    ]


def _discovered(pipeline: Pipeline) -> Iterator[Candidate]:
    config, found = pipeline.require_replication("a copy"), pipeline.sources
    catalog = config.source.catalog or pipeline.adapter.namespace.catalog
    checks = config.checks if config.checks.enabled else InlineChecks()
    for schema in found.schemas if found else ():
        components = config.source.schema_pattern.parse(schema.name)
        for table in schema.tables if components is not None else ():
            source = TableName(catalog, schema.name, table.name)
            rules = (rule for rule in config.table_overrides if _applies(rule, source))
            overrides = tuple(sorted(rules, key=_rank))
            yield Candidate(
                pipeline, config, checks, source, components or {}, table.columns, overrides
            )


def _unused_settings(
    config: ReplicationConfig, found: list[Candidate], file: str
) -> Iterator[Unused]:
    """Yield the overrides and checks that match no table.

    A misspelt name would otherwise leave a table unchecked, or copied the wrong way.
    """
    hint = "correct or remove it; if the source is new, `rocky discover` finds it"
    for number, rule in enumerate(config.table_overrides, 1):
        if not any(rule in table.overrides for table in found):
            kind = Unused if rule.model_fields_set == {"match"} else UnmetGuard
            yield kind(
                f"[[table_overrides]] number {number} matches no table", hint=hint, file=file
            )
    for message in _checks_of_nothing(found):
        yield UnmetGuard(message, hint=hint, file=file)


def _checks_of_nothing(found: list[Candidate]) -> Iterator[str]:
    checks = found[0].checks
    for name in {test.table for test in checks.assertions}:
        if not any(fold(table.source.table) == fold(name) for table in found):
            yield f"an assertion is about the table {name!r}, which no source has"
    for name in checks.null_rate.columns if checks.null_rate else ():
        if not any(table.has_column(name) for table in found):
            yield f"`null_rate` names the column {name!r}, which no source table has"
    if checks.freshness and not any(table.has_column(table.timestamp_column) for table in found):
        yield "`freshness` checks nothing: no source table has its `timestamp_column`"
    keys = checks.overlap.keys if checks.overlap else ()
    if not any(all(map(table.has_column, keys)) for table in found):
        yield f"`cross_source_overlap` checks nothing: no source table has {', '.join(keys)}"


def _applies(rule: TableOverride, source: TableName) -> bool:
    connector, table = rule.match.connector, (rule.match.table or "*").replace("[", "[[]")
    in_schema = connector is None or fold(connector) == fold(source.schema)
    return in_schema and fnmatchcase(fold(source.table), fold(table))


def _rank(rule: TableOverride) -> int:
    connector, table = rule.match.connector, rule.match.table
    if connector and table:
        return 1 if glob.has_magic(table) else 0
    return 2 if connector else 3


def _model_name(source: TableName) -> str:
    """Return `schema__table`, with a hash added where two sources could otherwise share it."""
    name = f"{source.schema}__{source.table}"
    if IDENTIFIER.fullmatch(name) and "__" not in source.table:
        return name
    return f"{re.sub(r'[^A-Za-z0-9_]', '_', name)}_{digest(source.key[1:])[:6]}"
