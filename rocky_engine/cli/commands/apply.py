"""`rocky apply`"""

import click

from rocky_engine.cli.context import Invocation, global_options, inert_option, pass_invocation
from rocky_engine.cli.run_flags import idempotency_option
from rocky_engine.cli.running import conclude, execute
from rocky_engine.run.plan_store import read_plan
from rocky_engine.run.saved_plans import SavedPlan, prepare_apply


@click.command("apply")
@click.argument("plan_id")
@idempotency_option
@inert_option("--expect-spec-digest")
@global_options
@pass_invocation
def command(invocation: Invocation, plan_id: str, idempotency_key: str | None) -> None:
    """Run a saved plan, unless it was edited or its models have changed.

    \b
    Example:
      rocky apply "$(rocky plan -o json | jq -r .plan_id)"
    """
    saved = read_plan(invocation.project, plan_id, SavedPlan)
    store = invocation.store(saved.request.pipeline)
    run = prepare_apply(
        invocation.project, saved, state_path=store, idempotency_key=idempotency_key
    )
    conclude(invocation, execute(invocation, *run))
