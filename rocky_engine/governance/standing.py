"""How each model stands by the compliance report, for a check that passes or fails."""

from dataclasses import dataclass, field

from rocky_engine.governance.compliance import ColumnStatus, compliance_report
from rocky_engine.model.diagnostics import Code
from rocky_engine.model.graph import Graph


@dataclass
class ComplianceStatus:
    columns: list[ColumnStatus] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # a classified column can be read unmasked
    warnings: list[str] = field(default_factory=list)


def standings(graph: Graph, env: str | None) -> dict[str, ComplianceStatus]:
    report = compliance_report([graph.pipeline], env, variables=graph.variables)
    found = {name: ComplianceStatus() for name in graph.models}
    for column in report.per_column:
        found[column.model].columns.append(column)
    for each in report.exceptions:
        found[each.model].errors.append(f"{each.column} in {each.env}: {each.reason}")
    for warning in graph.warnings:
        if warning.code is Code.UNKNOWN_CLASSIFIED_COLUMN:
            found[warning.model].errors.append(warning.message)
    if env and (doubt := graph.pipeline.project.config.mask_policy.doubt_about(env)):
        for standing in found.values():
            standing.warnings.append(": ".join(doubt))
    return found
