"""`rocky run`"""

from functools import partial
from pathlib import Path
from typing import Any

import click

from rocky_engine.cli.context import Invocation, global_options, pass_invocation
from rocky_engine.cli.output import say
from rocky_engine.cli.run_flags import idempotency_option, run_flags
from rocky_engine.cli.running import conclude, execute
from rocky_engine.errors import UsageError
from rocky_engine.project.project import Pipeline
from rocky_engine.run.options import RunOptions, flag_of
from rocky_engine.run.pipelines import run_all
from rocky_engine.run.resume import resume

_FREE_ON_RESUME = ("parallel", "dry_run")


@click.command("run")
@run_flags
@click.option("--dry-run", is_flag=True, help="Say what would build, and why. Writes nothing.")
@click.option("--dag", is_flag=True, help="Run every pipeline, in dependency order.")
@click.option("--resume", "resume_id", metavar="ID", help="Redo what did not succeed in this run.")
@click.option("--resume-latest", is_flag=True, help="The same, for the newest run.")
@idempotency_option
@global_options
@pass_invocation
def command(
    invocation: Invocation,
    /,
    pipeline: str | None,
    models_dir: Path | None,
    dag: bool,
    resume_id: str | None,
    resume_latest: bool,
    **flags: Any,
) -> None:
    """Build the models.

    \b
    Examples:
      rocky run --skip-unchanged
      rocky run --target dev --model report --defer --defer-to-state prod.db
      rocky run --model daily_sales --from 2027-02-01 --to 2027-02-28
    """
    given = {name: value for name, value in flags.items() if _is_given(value)}

    def options_for(chosen: Pipeline) -> RunOptions:
        return RunOptions(state_path=invocation.store(chosen.name), dag=dag, **flags)

    if resume_id is not None or resume_latest:
        others = {
            **given,
            "models_dir": models_dir,
            "dag": dag,
            "resume_latest": resume_id is not None and resume_latest,
        }
        _refuse_with("--resume", {k: v for k, v in others.items() if k not in _FREE_ON_RESUME})
        resumed = resume(
            invocation.project, resume_id, pipeline, state_path=invocation.store(pipeline), **given
        )
        conclude(invocation, execute(invocation, *resumed))
    if dag:
        of_one = {name: flags[name] for name in ("defer", "models", "select", "exclude", "dry_run")}
        # In another pipeline's SQL a model is a source, which a redirected run does not redirect.
        redirects = {name: flags[name] for name in ("target", "branch", "shadow")}
        _refuse_with(
            "--dag", {**of_one, **redirects, "pipeline": pipeline, "models_dir": models_dir}
        )
        conclude(
            invocation, run_all(invocation.project, options_for, partial(execute, invocation), say)
        )
    chosen = invocation.project.pipeline(pipeline, models_dir)
    conclude(invocation, execute(invocation, chosen, options_for(chosen)))


def _is_given(value: object) -> bool:
    return value is not None and value is not False and value not in ((), {})


def _refuse_with(flag: str, others: dict[str, Any]) -> None:
    for name, value in others.items():
        if _is_given(value):
            raise UsageError(f"{flag} and {flag_of(name)} cannot be combined", hint="keep one")
