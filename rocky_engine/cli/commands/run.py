"""Build the models."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from rocky_engine import api
from rocky_engine.cli.invocation import Command, Invocation
from rocky_engine.cli.options import PATH, ModelFlags, inert_option, unbuilt_option
from rocky_engine.cli.output import say
from rocky_engine.cli.run_flags import idempotency_option, run_flags
from rocky_engine.cli.running import conclude, execute

_SELECTING = ("-s", "--select", "--exclude")


class _Run(Command):
    """Reads its arguments as dbt does: several selectors may follow one flag."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        spread: list[str] = []
        for word in args[:end]:
            if not word.startswith("-") and len(spread) > 1 and spread[-2] in _SELECTING:
                spread.append(spread[-2])
            spread.append(word)
        ctx.meta["for dbt"] = args[end + 1 :]
        return super().parse_args(ctx, spread)


@click.command("run", cls=_Run)
@run_flags
@click.option("--dry-run", is_flag=True, help="Say what would build, and why. Writes nothing.")
@click.option("--dag", is_flag=True, help="Run every pipeline, in dependency order.")
@click.option("--all", "with_models", is_flag=True, help="Replicate, and then build the models.")
@click.option("--no-prune", is_flag=True, help="Copy even what `prune_unchanged` would leave out.")
@unbuilt_option("--governance-override", "set the grants in the warehouse")
@inert_option("--no-reuse", is_flag=True)
@click.option(
    "--resume", "resume_id", metavar="ID", help="Redo what did not succeed in the run ID."
)
@click.option("--resume-latest", is_flag=True, help="The same, for the newest run.")
@click.option(
    "--show-offending-rows", is_flag=True, help="Print every row that fails a check, not five."
)
@click.option("--vars", "dbt_vars", metavar="YAML", help="In a dbt project: dbt's --vars.")
@click.option("--profiles-dir", type=PATH, help="In a dbt project: the folder of profiles.yml.")
@idempotency_option
def command(
    invocation: Invocation,
    /,
    scope: ModelFlags,
    dag: bool,
    with_models: bool,
    no_prune: bool,
    resume_id: str | None,
    resume_latest: bool,
    dbt_vars: str | None,
    profiles_dir: Path | None,
    **flags: Any,
) -> None:
    """Build the models, or copy the tables of a replication pipeline.

    In a dbt project it does what `dbt build` does, and flags after `--` go to dbt.

    \b
    Examples:
      rocky run --skip-unchanged
      rocky run --target dev --model revenue_by_customer --defer
      rocky run --model daily_sales --from 2027-02-01 --to 2027-02-28
      rocky run --pipeline bronze --filter tenant=acme --all
    """
    flags["tool_arguments"] = (
        *(("--vars", dbt_vars) if dbt_vars else ()),
        *(("--profiles-dir", str(profiles_dir.absolute())) if profiles_dir else ()),
        *click.get_current_context().meta["for dbt"],
    )
    asked = api.RunCommand(
        pipeline=scope.pipeline,
        models_dir=scope.models_dir,
        dag=dag,
        with_models=with_models,
        no_prune=no_prune,
        resume_id=resume_id,
        resume_latest=resume_latest,
        options=flags | {"variables": scope.variables},
    )
    runner = partial(execute, invocation)
    conclude(invocation, api.dispatch(invocation.project, asked, invocation.store, runner, say))
