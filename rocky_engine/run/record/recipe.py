"""Recipe identity: hashes that say which program ran, in what environment, on which inputs."""

from dataclasses import dataclass
from typing import Any

from rocky_engine.hashing import digest
from rocky_engine.run.execute.gating import GateResult
from rocky_engine.run.plan.context import RunContext
from rocky_engine.run.plan.planner import Plan
from rocky_engine.sql.query import Hazard
from rocky_engine.state.evidence import DefinitionEvidence, InputEvidence, TableEvidence
from rocky_engine.state.records import Provenance, Recipe
from rocky_engine.version import CONTRACT_VERSION, PACKAGE_VERSION

# These tell how an input came to be, not what it holds.
_PROVENANCE = {"build_id", "model", "name"}


@dataclass(frozen=True)
class Identity:
    recipe: Recipe
    recipe_hash: str
    sql_hash: str
    env_hash: str

    @staticmethod
    def of_inputs(logic_key: str, inputs: tuple[InputEvidence, ...] | None) -> dict[str, Any]:
        """The fields of an execution that exist only when its inputs were observed."""
        tables = [evidence for evidence in inputs or () if isinstance(evidence, TableEvidence)]
        if inputs is None or any(table.rows is None and not table.version for table in tables):
            return {}
        strong = all(table.fingerprint or table.version for table in tables)
        signatures = [
            evidence.model_dump(mode="json", exclude=_PROVENANCE if strong else None)
            for evidence in sorted(inputs, key=lambda evidence: evidence.key)
        ]
        return {
            "inputs": inputs,
            "input_hash": digest(logic_key, signatures),
            "input_proof_class": "strong" if strong else "heuristic",
        }


def identify(plan: Plan, name: str, dialect: str) -> Identity:
    recipe = Recipe(
        model=name,
        sql=plan.sql(name),
        strategy=plan.graph.models[name].spec.strategy.model_dump(mode="json"),
        target=plan.destination.tables[name].parts,
        dialect=dialect,
    )
    return Identity(
        recipe=recipe,
        recipe_hash=digest(recipe.model_dump(mode="json")),
        sql_hash=digest(recipe.sql)[:16],
        env_hash=digest(CONTRACT_VERSION, PACKAGE_VERSION, dialect),
    )


def provenance_of(run: RunContext, name: str, gated: GateResult) -> Provenance:
    inputs, write = run.inputs[name], run.writes[name]

    def constructs(hazard: Hazard) -> tuple[str, ...]:
        found = (obstacle for obstacle in inputs.obstacles if obstacle.hazard is hazard)
        return tuple(
            dict.fromkeys(o.construct + (f" (in {o.via})" if o.via else "") for o in found)
        )

    return Provenance(
        environment=dict(run.catalog.environment),
        from_scratch=write.starts_afresh or write.existing is None,
        impure=constructs(Hazard.IMPURE),
        opaque=constructs(Hazard.OPAQUE),
        indirect=tuple(table.parts for table in sorted(inputs.indirect)),
        definitions=tuple(
            evidence
            for evidence in gated.observed
            if isinstance(evidence, DefinitionEvidence) and evidence.kind != "view"
        ),
    )
