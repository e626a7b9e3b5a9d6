"""`rocky compliance`: whether every classified column has a mask, and something enforces it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

from rocky_engine.adapters.capabilities import Capability
from rocky_engine.adapters.databases import read_only
from rocky_engine.adapters.rules import Mask
from rocky_engine.documents import Document, Value
from rocky_engine.errors import WarehouseError, located
from rocky_engine.features.governance.models import read_models
from rocky_engine.governance.classification import Classifier, own_tags
from rocky_engine.governance.privacy import in_production
from rocky_engine.governance.rules import tagged_but_absent
from rocky_engine.governance.tags import Tags
from rocky_engine.loaders.load import bare_manifest, compile_pipeline, has_classified_columns
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.loaders.rocky.seeds import find_seeds
from rocky_engine.model.diagnostics import Code, CompileError
from rocky_engine.model.graph import Graph
from rocky_engine.model.lineage import ColumnLineage
from rocky_engine.model.manifest import Manifest
from rocky_engine.model.masks import MaskPolicy, check_env
from rocky_engine.model.model import Model
from rocky_engine.sql.names import fold
from rocky_engine.sql.query import EVERY_COLUMN

UNRESOLVED = "unresolved"


class EnvStatus(Value):
    env: str
    masking_strategy: str
    enforced: bool


class Classified(Value):
    model: str
    column: str  # `*` for those that only the warehouse can name
    classification: str


class ColumnStatus(Classified):
    envs: tuple[EnvStatus, ...]
    derived_from: tuple[Classified, ...] | None = None  # only when lineage was asked for


class Violation(Value):
    model: str
    column: str
    env: str
    reason: str


class ComplianceSummary(Value):
    """Each total counts (model, column, environment)."""

    total_classified: int
    total_masked: int
    total_exceptions: int


class ComplianceReport(Document):
    command: str = "compliance"
    summary: ComplianceSummary
    per_column: tuple[ColumnStatus, ...]
    exceptions: tuple[Violation, ...]
    warnings: tuple[str, ...] | None = None


@dataclass
class _Findings:
    policy: MaskPolicy
    envs: Sequence[str]
    lineage: bool
    columns: list[ColumnStatus] = field(default_factory=list)
    exceptions: list[Violation] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add(
        self, manifest: Manifest, model: Model, column: str, tags: Tags, on_no_table: Tags
    ) -> None:
        names, obstacle = (
            tags.names(column),
            _why_unenforced(manifest, model, bool(on_no_table.of(column))),
        )
        statuses = []
        for env in self.envs:
            mask, masks = self.policy.strictest(names, env), self.policy.masks(env)
            is_resolved = mask is not None and any(name in masks for name in names)
            is_exposed = obstacle is not None and mask is not Mask.NONE
            strategy = str(mask) if is_resolved else UNRESOLVED
            enforced = is_resolved and not is_exposed
            statuses.append(EnvStatus(env=env, masking_strategy=strategy, enforced=enforced))
            if mask is None:
                tag = next(name for name in names if self.policy.treatment(name, env) is None)
                reason = f"no masking strategy resolves for classification tag '{tag}'"
                self.fault(model, column, env, reason)
            elif is_exposed:
                self.fault(model, column, env, f"its mask is not enforced, because {obstacle}")
        roots = tuple(
            Classified(model=tag.model, column=tag.column, classification=tag.name)
            for tag in sorted(tags.of(column))
            if self.lineage and (tag.model, fold(tag.column)) != (model.name, fold(column))
        )
        self.columns.append(
            ColumnStatus(
                model=model.name,
                column=column,
                classification=str(tags.label(column)),
                envs=tuple(statuses),
                derived_from=roots or None,
            )
        )

    def fault(self, model: Model, column: str, env: str, reason: str) -> None:
        self.exceptions.append(Violation(model=model.name, column=column, env=env, reason=reason))

    def report(self, *, exceptions_only: bool = False) -> ComplianceReport:
        # Two pipelines may share a model or a seed.
        columns = sorted(
            dict.fromkeys(self.columns), key=lambda status: (status.model, status.column)
        )
        exceptions = sorted(
            dict.fromkeys(self.exceptions),
            key=lambda violation: (violation.model, violation.column),
        )
        statuses = [status for column in columns for status in column.envs]
        if exceptions_only:
            at_fault = {(violation.model, violation.column) for violation in exceptions}
            columns = [status for status in columns if (status.model, status.column) in at_fault]
        return ComplianceReport(
            summary=ComplianceSummary(
                total_classified=len(statuses),
                total_masked=sum(status.enforced for status in statuses),
                total_exceptions=len(exceptions),
            ),
            per_column=tuple(columns),
            exceptions=tuple(exceptions),
            warnings=tuple(self.warnings) or None,
        )


def compliance_report(
    pipelines: Sequence[Pipeline],
    env: str | None = None,
    *,
    exceptions_only: bool = False,
    lineage: bool = False,
    variables: Mapping[str, str] | None = None,
) -> ComplianceReport:
    check_env(env)
    policy = pipelines[0].project.config.mask_policy
    found = _Findings(
        policy, [env] if env else policy.envs, lineage, warnings=[*_absent(pipelines)]
    )
    if env and (doubt := policy.doubt_about(env)):
        message = f"{doubt[0]}, so the masks of [mask] apply"
        found.warnings.append(located(message, doubt[1], None, None))
    for pipeline in pipelines:
        _examine(pipeline, variables or {}, found)
    return found.report(exceptions_only=exceptions_only)


@dataclass
class ComplianceStatus:
    columns: list[ColumnStatus] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # a classified column can be read unmasked
    warnings: list[str] = field(default_factory=list)


def compliance_by_model(graph: Graph, env: str | None) -> dict[str, ComplianceStatus]:
    """Return each model's part of the report, for a check that passes or fails."""
    policy = graph.manifest.settings.mask_policy
    findings = _Findings(policy, [env] if env else policy.envs, lineage=False)
    if graph.manifest.adapter.hides_values():
        _examine_graph(graph, findings)
    report = findings.report()
    found = {name: ComplianceStatus() for name in graph.models}
    for column in report.per_column:
        found[column.model].columns.append(column)
    for violation in report.exceptions:
        found[violation.model].errors.append(
            f"{violation.column} in {violation.env}: {violation.reason}"
        )
    if env and (doubt := policy.doubt_about(env)):
        for status in found.values():
            status.warnings.append(": ".join(doubt))
    return found


def _examine(pipeline: Pipeline, variables: Mapping[str, str], found: _Findings) -> None:
    models = read_models(pipeline)
    declares = any(model.classification for model in models)
    has_nodes = models or find_seeds(pipeline).seeds
    if not (declares or (has_nodes and has_classified_columns(pipeline.project))):
        return
    try:
        graph = compile_pipeline(pipeline, variables, require_values=False)
    except CompileError as error:
        found.warnings.append(str(error))
        for model in models:
            own = Tags(own_tags(model))
            on_no_table = own if model.strategy.relation == "view" else Tags()
            for column in model.classification:
                found.add(bare_manifest(pipeline), model, column, own, on_no_table)
            for env in (
                found.envs
                if model.name in {diagnostic.model for diagnostic in error.errors}
                else ()
            ):
                found.fault(
                    model, EVERY_COLUMN, env, "it does not compile, so its tags are unknown"
                )
        return
    _examine_graph(graph, found)


def _examine_graph(graph: Graph, found: _Findings) -> None:
    found.warnings += (str(w) for w in graph.warnings if w.code is Code.UNKNOWN_CLASSIFIED_COLUMN)
    classifier, real = _in_warehouse(graph, found.warnings)
    lineage = ColumnLineage(graph)
    for name, model in ((name, compiled.spec) for name, compiled in graph.models.items()):
        tags = classifier.of(name)
        inherited = (lineage.spelled(name, column) for column in (*tags.named, EVERY_COLUMN))
        if name in real and tags.others:
            inherited = (column for column in (*tags.named, *real[name]))
        listed = (*model.classification, *(() if model.is_ephemeral else inherited))
        for column in {
            fold(spelling): spelling for spelling in reversed(listed) if tags.of(spelling)
        }.values():
            found.add(graph.manifest, model, column, tags, classifier.on_no_table(name))
        for column, env in product(_stray_tags(model, lineage, real.get(name)), found.envs):
            reason = f"[classification] names the column '{column}', which is not selected"
            found.fault(model, column, env, reason)


def _stray_tags(model: Model, lineage: ColumnLineage, built: list[str] | None) -> Iterator[str]:
    """Yield the tagged names that are no column. A typo leaves the real one unmasked."""
    named, added = lineage.named_columns(model.name), model.strategy.added_columns
    known = [*named, *(column.name for column in added), *(built or ())]
    for column in tagged_but_absent(model, known):
        # A seed's file may be ahead of its table, and a snapshot keeps columns that its query lost.
        if (built and not model.seed) or not (added or lineage.may_have(model.name, column)):
            yield column


def _in_warehouse(graph: Graph, warnings: list[str]) -> tuple[Classifier, dict[str, list[str]]]:
    """Return the tags, and the columns of the classified tables. No server is asked."""
    adapter = graph.manifest.adapter
    if not (adapter.database and adapter.database.exists()):
        return Classifier(graph), {}
    try:
        databases = read_only(adapter.databases)
        with adapter.open(databases, lambda message: None) as warehouse:
            classifier = in_production(graph, catalog := warehouse.catalog())
            with warehouse.session() as session:
                return classifier, {
                    name: [column.name for column in session.columns(table)]
                    for table, name in graph.owners.items()
                    if classifier.of(name) and table in catalog.relations
                }
    except WarehouseError as error:
        warnings.append(f"the tags of kept rows and of the warehouse's views are left out: {error}")
        return Classifier(graph), {}


def _why_unenforced(manifest: Manifest, model: Model, on_no_table: bool) -> str | None:
    adapter = manifest.adapter
    if model.is_ephemeral:
        return None  # it has no rows, and its readers inherit the tag
    if adapter.can(Capability.MASKED_VIEWS):
        has_views = manifest.settings.classifications.masked_schema
        return None if has_views else "no `masked_schema` is set under [classifications]"
    if not adapter.can(Capability.MASKING_POLICIES):
        return f"the {adapter.type} adapter has neither masking policies nor masked views"
    if on_no_table and not adapter.can(Capability.POLICIES_ON_VIEWS):
        return f"a view takes none on {adapter.type}; classify what it reads"
    return None


def _absent(pipelines: Sequence[Pipeline]) -> Iterator[str]:
    """Yield a warning for each missing models directory, which would otherwise look compliant."""
    for pipeline in pipelines:
        if not (folder := pipeline.models_dir).exists():
            yield f"the models directory {folder} does not exist, so nothing is reported"
