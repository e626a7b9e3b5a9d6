"""`rocky explain`"""

from collections.abc import Iterator
from pathlib import Path

import click

from rocky_engine.cli.context import Invocation, global_options, pass_invocation, pipeline_options
from rocky_engine.cli.output import Block, show
from rocky_engine.cli.progress import OUTCOMES
from rocky_engine.compile.compiler import compile_pipeline
from rocky_engine.project.config import Evidence
from rocky_engine.reports.explain import Explanation, explain
from rocky_engine.state.records import Cause


@click.command("explain")
@click.argument("model")
@click.option("--target", metavar="NAME", help="Explain the last run in this target.")
@click.option(
    "--skip-evidence",
    type=click.Choice(Evidence, case_sensitive=False),
    help="Judge the model's files under this policy.",
)
@pipeline_options
@global_options
@pass_invocation
def command(
    invocation: Invocation,
    model: str,
    target: str | None,
    skip_evidence: Evidence | None,
    pipeline: str | None,
    models_dir: Path | None,
    variables: dict[str, str],
) -> None:
    """Say why MODEL was last built or skipped, and whether it can ever skip.

    \b
    Example:
      rocky explain revenue_by_customer
    """
    chosen = invocation.project.pipeline(pipeline, models_dir)
    graph = compile_pipeline(chosen, variables, require_values=False)
    store = invocation.store(chosen.name)
    show(invocation, explain(graph, model, store, target=target, evidence=skip_evidence), _layout)


def _layout(explanation: Explanation) -> Iterator[Block]:
    last = explanation.last
    if last is None:
        yield f"No run has decided about {explanation.model} yet."
    else:
        when = f"{last.decided_at:%Y-%m-%d %H:%M:%S} UTC"
        yield f"{explanation.model}: {OUTCOMES[last.status]} in {last.run_id} at {when}"
        standing = {blocker.message for blocker in explanation.blockers}
        for link in last.chain:
            indent = "  " * (link.depth + 1)
            earlier = f" [{link.run_id}]" if link.run_id != last.run_id else ""
            if link.depth or link.message not in standing:
                yield f"{indent}because {link.message}{_place(link)}{earlier}"
                if link.advice:
                    yield f"{indent}  to let it skip: {link.advice}"
        if last.error:
            yield f"  {last.error}"
    if explanation.blockers:
        yield "It can never skip:"
    for blocker in explanation.blockers:
        yield f"  {blocker.message}{_place(blocker)}"
        yield f"    to make it eligible: {blocker.advice}"


def _place(cause: Cause) -> str:
    line = f":{cause.line}" if cause.line else ""
    return f" ({cause.file}{line})" if cause.file else ""
