"""How single models stand on compliance and retention, for checks that pass or fail."""

from rocky_engine.features.governance.compliance import ComplianceStatus, compliance_by_model
from rocky_engine.features.governance.retention import ModelRetention, probe_retention
from rocky_engine.loaders.load import compile_pipeline
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.placement.destination import choose_destination
from rocky_engine.run.options import RunOptions


class GovernanceAudit:
    """Judges the models as their files are now, in the place where `options` would build them."""

    def __init__(self, pipeline: Pipeline, options: RunOptions) -> None:
        self._graph = compile_pipeline(pipeline, options.variables, require_values=False)
        self._written = choose_destination(self._graph, options)
        self._compliance = compliance_by_model(self._graph, options.env)

    def compliance(self, name: str) -> ComplianceStatus:
        return self._compliance[self._graph.find(name).name]

    def retention(self, name: str) -> ModelRetention:
        model, written = self._graph.find(name).spec, self._written
        folder, table = written.folders.get(model.name), written.tables.get(model.name)
        return probe_retention(self._graph.manifest, model, folder, table)
