"""The flags that say what a run does. `run`, `plan` and `emit-sql` share them."""

from collections.abc import Callable
from typing import Any

import click

from rocky_engine import api
from rocky_engine.cli.options import PATH, STORE, model_flags

defer_database_option = click.option(
    "--defer-database", type=PATH, help="Production's DuckDB file, or a copy of it."
)

_FLAGS: list[Callable[[Any], Any]] = [
    click.option(
        "--model", "models", metavar="NAME", multiple=True, help="Build this model. Repeatable."
    ),
    click.option(
        "-s",
        "--select",
        metavar="SELECTOR",
        multiple=True,
        help="Build these models: name, +name (with its upstreams), name+ (with its readers), "
        "tag:x, path:x or state:modified. Repeatable.",
    ),
    click.option("--exclude", metavar="SELECTOR", multiple=True, help="Leave these models out."),
    click.option(
        "--skip-unchanged/--no-skip-unchanged",
        default=None,
        help="Skip models whose logic and inputs are unchanged. Default: as in rocky.toml.",
    ),
    click.option(
        "--skip-evidence",
        type=click.Choice(api.Evidence, case_sensitive=False),
        help="How an input is proved unchanged (default: content). Does not turn skipping on.",
    ),
    click.option("--force-rebuild", is_flag=True, help="Build even what could be skipped."),
    click.option(
        "--full-refresh",
        is_flag=True,
        help="Rebuild incremental tables from nothing, without rows that the sources have lost.",
    ),
    click.option(
        "--adopt", is_flag=True, help="Take over tables that exist and that no model has built."
    ),
    click.option(
        "--defer", is_flag=True, help="Read upstreams that are not selected from production."
    ),
    click.option("--defer-to", metavar="SCHEMA", help="With --defer: read them from this schema."),
    click.option(
        "--defer-to-state",
        type=STORE,
        help="With --defer: read them where this store says. Also the base of state:modified.",
    ),
    click.option(
        "--defer-run-id",
        metavar="ID",
        help="With --defer-to-state: use only this Rocky or Dagster run.",
    ),
    defer_database_option,
    click.option("--target", metavar="NAME", help="Write to [targets.NAME], not to production."),
    click.option(
        "--branch", metavar="NAME", help="Write to a branch made with `rocky branch create`."
    ),
    click.option(
        "--shadow", is_flag=True, help="Write beside production's tables, under other names."
    ),
    click.option(
        "--shadow-suffix",
        metavar="TEXT",
        help="With --shadow: the end of each name. Default: _rocky_shadow.",
    ),
    click.option(
        "--shadow-schema",
        metavar="SCHEMA",
        help="With --shadow: use this schema instead of a suffix.",
    ),
    click.option(
        "--parallel",
        type=click.IntRange(min=1),
        metavar="N",
        help="Build N models at once. Default: 4.",
    ),
    click.option("--partition", metavar="KEY", help="Build this partition, such as 2027-02-03."),
    click.option("--from", "from_partition", metavar="KEY", help="Build from this partition..."),
    click.option("--to", "to_partition", metavar="KEY", help="...through this one."),
    click.option("--latest", is_flag=True, help="Build the current partition, in UTC."),
    click.option("--missing", is_flag=True, help="Build the partitions that the table lacks."),
    click.option(
        "--lookback",
        type=click.IntRange(min=0),
        metavar="N",
        help="Also build N earlier partitions.",
    ),
    click.option("--env", metavar="NAME", help="Give masked views the masks of [mask.NAME]."),
    click.option(
        "--filter",
        metavar="KEY=VALUE",
        help="Replicate only these tables. KEY is id, table or a part of schema_pattern.",
    ),
]


def run_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Add the run flags. Each but the model flags has the name of its `RunOptions` field."""
    for flag in reversed(_FLAGS):
        command = flag(command)
    return model_flags(command)


idempotency_option = click.option(
    "--idempotency-key",
    metavar="KEY",
    envvar="ROCKY_IDEMPOTENCY_KEY",
    help="Do nothing if a run with this key has succeeded or is running.",
)
