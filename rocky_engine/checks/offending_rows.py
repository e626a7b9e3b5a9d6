"""Shows the rows that fail a check. They are printed, and never stored."""

import shlex
from collections.abc import Sequence

from rocky_engine.adapters.interface import Session
from rocky_engine.errors import HIDDEN
from rocky_engine.model.graph import Check
from rocky_engine.run.plan.context import RunContext
from rocky_engine.run.plan.planner import Plan
from rocky_engine.sql.rewrite import subquery
from rocky_engine.state.records import CheckResult

_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 5, 300
_WHOLE_ROW = 2**31 - 1


def to_show(
    run: RunContext, session: Session, check: Check, query: str, count: int
) -> tuple[str, ...]:
    """A sample of the `count` rows that a check's query gives, or all if the run asks for that."""
    query = masked(run, session, check, query)
    if run.plan.options.show_offending_rows:
        return tuple(session.sample(query, count, _WHOLE_ROW))
    return tuple(session.sample(query, _SAMPLE_ROWS, _SAMPLE_CHARACTERS))


def masked(run: RunContext, session: Session, check: Check, query: str) -> str:
    """A check's query, with *** in each classified column.

    Its rows end up in logs and in Dagster, where no environment's masks apply.
    """
    if not run.privacy:
        return query
    names, dialect = session.output_names(query), session.dialect
    hidden = run.privacy.hidden_outputs(check.query, check.relations, names)
    columns = ", ".join(
        f"{dialect.literal(HIDDEN)} AS {dialect.quote(n)}" if n in hidden else dialect.quote(n)
        for n in names
    )
    return f"SELECT {columns} FROM {subquery(query)} AS offenders" if hidden else query


def how_to_see_all(plan: Plan, results: Sequence[CheckResult], run_id: str) -> str | None:
    """A hint for a model's failed checks, if they have offending rows."""
    has_rows = any(each.blocks and each.failing_rows and not each.reused for each in results)
    if not has_rows or plan.options.show_offending_rows:
        return None
    path = plan.options.state_path
    store = [] if path == plan.graph.manifest.default_store else ["--state-path", str(path)]
    words = ["rocky", *store, "run", "--resume", run_id, "--show-offending-rows"]
    return f"`{shlex.join(words)}` tries again and prints every offending row"
