"""Runs a seed's hooks, and keeps those of a development run away from production's tables."""

from collections.abc import Callable
from dataclasses import replace
from itertools import groupby

from rocky_engine.adapters.adapter import Adapter
from rocky_engine.adapters.capabilities import Capability
from rocky_engine.adapters.interface import Session
from rocky_engine.errors import ProjectError, WarehouseError
from rocky_engine.model.seed import Seed
from rocky_engine.sql.names import TableName
from rocky_engine.sql.paths import with_project_paths
from rocky_engine.sql.tokens import Span, Token, splice

_VERBS = ("UPDATE", "DELETE", "INSERT", "MERGE", "ALTER", "CREATE", "TRUNCATE")
# The words that can stand between one of those and the table that it writes.
_FILLERS = ("FROM", "INTO", "TABLE", "OR", "REPLACE", "IGNORE", "IF", "EXISTS")


def run_hooks(session: Session, seed: Seed, key: str) -> None:
    """Run the statements of a seed's `pre_hook` or `post_hook`, as `key` says."""
    reads_files = session.can(Capability.LOCAL_FILES)
    for number, hook in enumerate(getattr(seed.settings, key), 1):
        try:
            session.write(with_project_paths(hook, seed.root) if reads_files else hook)
        except WarehouseError as error:
            raise ProjectError(
                f"statement {number} of `{key}` failed: {error.message}",
                hint=f"correct it in {seed.sidecar}",
                file=seed.file,
            ) from None


def confined(seed: Seed, table: TableName, adapter: Adapter, notify: Callable[[str], None]) -> Seed:
    """The seed as it is loaded into `table`, outside production.

    A hook names production's tables. So the statements that write the seed's own table are
    pointed at `table`, and all others are left out. So is the `pre_hook`: whatever it did to that
    table, the load would replace.
    """

    kept, total = [], len(seed.settings.pre_hook)
    for hook in seed.settings.post_hook:
        tokens = (token for token in adapter.dialect.tokenize(hook) if token.kind != "comment")
        for is_end, statement in groupby(tokens, lambda token: token.text == ";"):
            total += not is_end
            if sql := _on_table(hook, list(statement), seed.target, table, adapter):
                kept.append(sql)
    if total > len(kept):
        notify(
            f"{seed.file}: {total - len(kept)} of its hooks' {total} statements are left out: "
            "outside production, only those of `post_hook` that write the seed's own table run"
        )
    hooks = {"pre_hook": (), "post_hook": tuple(kept)}
    return replace(seed, target=table, settings=seed.settings.model_copy(update=hooks))


def _on_table(
    hook: str, tokens: list[Token], own: TableName, table: TableName, adapter: Adapter
) -> str | None:
    """The statement with `table` in place of `own`. None unless `own` is what it writes."""
    spans = {}
    for index in range(1, len(tokens)):
        end = index
        while end + 2 < len(tokens) and tokens[end + 1].text == ".":
            end += 2
        parts = tuple(token.text.strip('"`') for token in tokens[index : end + 1 : 2])
        before = tokens[index - 1]
        # A bare word may be a column that is named like the table.
        is_table = before.is_word(*_VERBS, *_FILLERS, "JOIN", "USING") or end > index
        if is_table and before.text != "." and own in adapter.namespace.candidates(parts):
            spans[index] = Span(tokens[index].start, tokens[end].end)
    lead = tokens[1 : min(spans, default=0)]
    if not (spans and tokens[0].is_word(*_VERBS) and all(t.is_word(*_FILLERS) for t in lead)):
        return None
    around = [Span(0, tokens[0].start), Span(tokens[-1].end, len(hook.encode()))]
    name = adapter.dialect.table(table)
    return splice(hook, [*((s, "") for s in around), *((s, name) for s in spans.values())])
