"""Recipe identity: hashes that say which program ran, in what environment, on which inputs."""

from dataclasses import dataclass
from typing import Any

from rocky_engine.hashing import digest
from rocky_engine.run.plan import Plan
from rocky_engine.state.evidence import InputEvidence, TableEvidence
from rocky_engine.state.records import Recipe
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
        tables = [each for each in inputs or () if isinstance(each, TableEvidence)]
        if inputs is None or any(each.rows is None for each in tables):
            return {}
        strong = all(each.fingerprint for each in tables)
        signatures = [
            each.model_dump(mode="json", exclude=_PROVENANCE if strong else None)
            for each in sorted(inputs, key=lambda each: each.key)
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
