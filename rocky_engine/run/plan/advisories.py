"""What a run warns of, once it has the warehouse's catalog."""

from collections.abc import Iterator

from rocky_engine.run.plan.context import RunContext


def advisories(run: RunContext) -> Iterator[str]:
    yield from _unknown_stamps(run)


def _unknown_stamps(run: RunContext) -> Iterator[str]:
    unknown = []
    for table in run.plan.writes if run.plan.keeps_baselines else ():
        relation, baseline = run.catalog.relations.get(table), run.history(table).baseline
        if (
            relation
            and relation.stamp
            and not relation.stamp.seed  # such a seed is loaded again, and nothing is at stake
            and relation.stamp.build_id != (baseline and baseline.build_id)
        ):
            unknown.append(table.short)
    if unknown:
        more = f" and {len(unknown) - 3} more" if len(unknown) > 3 else ""
        yield (
            f"the state store {run.plan.options.state_path} does not know the build stamps on "
            f"{', '.join(unknown[:3])}{more}: another store recorded them, their run was killed, "
            "or an archive has changed them"
        )
