"""What a run would decide, without building."""

from rocky_engine.adapters.interface import Session
from rocky_engine.gate.verdict import Verdict
from rocky_engine.model.config import Evidence
from rocky_engine.model.graph import build_order
from rocky_engine.run.execute.gating import Gate
from rocky_engine.run.plan.context import RunContext
from rocky_engine.sql.names import TableName
from rocky_engine.state.records import Cause, Decision, Reason


def predict(run: RunContext, session: Session) -> dict[str, Verdict]:
    gate, plan = Gate(run), run.plan
    verdicts: dict[str, Verdict] = {}
    unbuilt: dict[TableName, Cause] = {}
    for name in build_order(run.waits_for):
        verdicts[name] = run.writes[name].explained(gate.evaluate(session, name, unbuilt).verdict)
        if verdicts[name].decision is not Decision.SKIP:
            unbuilt[plan.destination.tables[name]] = _effect(name, plan.policy.evidence)
    return verdicts


def _effect(name: str, evidence: Evidence) -> Cause:
    """What a build of this model would mean for its readers."""
    if evidence is Evidence.WATERMARK:
        message = f"upstream {name}: it would be rebuilt"
        return Cause(reason=Reason.INPUT_CHANGED, message=message, model=name)
    message = f"upstream {name}: builds only if the columns read come out different"
    return Cause(reason=Reason.INPUT_PENDING, message=message, model=name)
