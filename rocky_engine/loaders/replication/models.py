"""Each table of a replication pipeline as a model, so that one runner writes every table."""

import glob
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from rocky_engine.errors import ProjectError
from rocky_engine.hashing import digest
from rocky_engine.loaders.environment import environment_digest
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.loaders.replication.config import InlineChecks, ReplicationConfig, TableOverride
from rocky_engine.loaders.replication.discovered import SourceTable
from rocky_engine.loaders.replication.schema_pattern import fill
from rocky_engine.loaders.rocky.sidecar import Skip
from rocky_engine.model.freshness import Freshness
from rocky_engine.model.model import Model, ReplicatedTable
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

_SKIP = Skip()


@dataclass(frozen=True)
class Candidate:
    """A discovered table, with the overrides that apply to it, best first."""

    pipeline: Pipeline
    config: ReplicationConfig
    copy: ReplicatedTable
    table: SourceTable
    overrides: tuple[TableOverride, ...]

    @property
    def is_enabled(self) -> bool:
        return self._overridden("enabled") is not False

    @property
    def timestamp_column(self) -> str:
        return str(self._overridden("timestamp_column") or self.config.timestamp_column)

    @property
    def target(self) -> TableName:
        target, components = self.config.target, self.copy.components
        separator = target.separator or self.config.source.schema_pattern.separator
        catalog = fill(target.catalog_template, components, separator)
        schema = fill(target.schema_template, components, separator)
        return TableName(catalog or self.pipeline.namespace.catalog, schema, self.table.name)

    def model(self) -> Model:
        project, dialect, source = self.pipeline.project, self.pipeline.dialect, self.copy.source
        self._refuse_a_loop()
        added = "".join(
            f", CAST({subquery(each.value)} AS {each.type}) AS {dialect.quote(each.name)}"
            for each in self.config.metadata_columns
        )
        checks = self.copy.checks
        assertions = (e for e in checks.assertions if fold(e.table) == fold(source.table))
        return Model(
            name=_model_name(source),
            path=project.root / project.file,
            file=project.file,
            sql=f"SELECT *{added} FROM {dialect.table(source)}",
            target=self.target,
            strategy=self._strategy(),
            depends_on=(),
            sources=(),
            skip=_SKIP,
            surrogate_keys=(),
            tags={k: v for k, v in self.copy.components.items() if isinstance(v, str)},
            group=None,
            description=f"A copy of {source.short}.",
            tests=tuple(assertions),
            unit_tests=(),
            budget=None,
            freshness=self._freshness(),
            column_descriptions={},
            classification={},
            dialect=dialect,
            copy=self.copy,
            target_environment=environment_digest(self._target_variables()),
        )

    def _target_variables(self) -> set[str]:
        pipeline = self.pipeline
        names = set() if self.config.target.catalog_template else set(pipeline.catalog_variables)
        for key in ("catalog_template", "schema_template", "separator"):
            names |= pipeline.project.variables_in("pipeline", pipeline.name, "target", key)
        return names

    def _overridden(self, key: str) -> Any:
        values = (getattr(each, key) for each in self.overrides)
        return next((value for value in values if value is not None), None)

    def _strategy(self) -> Strategy:
        config = self.config
        match self._overridden("strategy") or config.strategy:
            case "incremental":
                return Incremental(type="incremental", timestamp_column=self.timestamp_column)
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
            f"{self.copy.source.short} is to be merged, but has no key",
            hint="set `merge_keys` on the pipeline, or in a [[table_overrides]] for it",
        )

    def _freshness(self) -> Freshness | None:
        rule, column = self.copy.checks.freshness, self.timestamp_column
        if rule is None or not self.copy.has_column(column):
            return None
        severity = self.copy.severity(rule.severity)
        return Freshness(
            time_column=column, max_lag_seconds=rule.threshold_seconds, severity=severity
        )

    def _refuse_a_loop(self) -> None:
        target, source = self.target, self.copy.source
        if target.key[0] == source.key[0] and self.config.source.schema_pattern.parse(
            target.schema
        ):
            raise ProjectError(
                f"the target schema {target.schema} fits `source.schema_pattern`, so the copies "
                "would be copied in turn",
                hint="change `target.schema_template`, or narrow the pattern's `prefix`",
            )


def candidates(pipeline: Pipeline) -> Iterator[Candidate]:
    """None until the pipeline's sources have been discovered."""
    found = list(_discovered(pipeline))
    compared: dict[str, list[TableName]] = {}  # by name, the tables whose keys must not overlap
    for each in found:
        rule = each.copy.checks.overlap
        if rule and each.is_enabled and all(map(each.copy.has_column, rule.keys)):
            compared.setdefault(fold(each.table.name), []).append(each.copy.source)
    for each in found:
        group, source = compared.get(fold(each.table.name), []), each.copy.source
        others = tuple(table for table in group if table != source) if source in group else ()
        yield replace(each, copy=replace(each.copy, namesakes=others)) if others else each


def _discovered(pipeline: Pipeline) -> Iterator[Candidate]:
    config, found = pipeline.replication, pipeline.sources
    if config is None or found is None:
        return
    catalog = config.source.catalog or pipeline.namespace.catalog
    checks = config.checks if config.checks.enabled else InlineChecks()
    for schema in found.schemas:
        components = config.source.schema_pattern.parse(schema.name)
        for table in schema.tables if components is not None else ():
            source = TableName(catalog, schema.name, table.name)
            copy = ReplicatedTable(
                source, pipeline.source_type, components or {}, checks, table.columns
            )
            rules = (each for each in config.table_overrides if _applies(each, source))
            yield Candidate(pipeline, config, copy, table, tuple(sorted(rules, key=_rank)))


def unused_settings(pipeline: Pipeline, found: list[Candidate]) -> Iterator[Unused]:
    """A misspelt name would otherwise leave a table unchecked, or copied the wrong way."""
    config, file = pipeline.replication, pipeline.project.file
    if config is None or not found:
        return
    hint = "correct or remove it; if the source is new, `rocky discover` finds it"
    for number, rule in enumerate(config.table_overrides, 1):
        if not any(rule in each.overrides for each in found):
            kind = Unused if rule.model_fields_set == {"match"} else UnmetGuard
            yield kind(
                f"[[table_overrides]] number {number} matches no table", hint=hint, file=file
            )
    for message in _checks_of_nothing(found):
        yield UnmetGuard(message, hint=hint, file=file)


def _checks_of_nothing(found: list[Candidate]) -> Iterator[str]:
    checks = found[0].copy.checks
    for name in {each.table for each in checks.assertions}:
        if not any(fold(each.table.name) == fold(name) for each in found):
            yield f"an assertion is about the table {name!r}, which no source has"
    for name in checks.null_rate.columns if checks.null_rate else ():
        if not any(each.copy.has_column(name) for each in found):
            yield f"`null_rate` names the column {name!r}, which no source table has"
    if checks.freshness and not any(each.copy.has_column(each.timestamp_column) for each in found):
        yield "`freshness` checks nothing: no source table has its `timestamp_column`"
    keys = checks.overlap.keys if checks.overlap else ()
    if not any(all(map(each.copy.has_column, keys)) for each in found):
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
    """The hash keeps apart names that differ only where a model's cannot follow them."""
    name = f"{source.schema}__{source.table}"
    if IDENTIFIER.fullmatch(name) and "__" not in source.table:
        return name
    return f"{re.sub(r'[^A-Za-z0-9_]', '_', name)}_{digest(source.key[1:])[:6]}"
