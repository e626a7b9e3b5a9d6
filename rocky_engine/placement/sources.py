"""Where a development target keeps its own copy of a source that a user's code writes."""

from collections import Counter
from dataclasses import replace

from rocky_engine.model.graph import Graph
from rocky_engine.placement.destination import is_writable, redirection_for
from rocky_engine.sql.names import TableName


def source_copies(graph: Graph, target: str | None) -> dict[TableName, TableName]:
    """Return each source's copy. One that would be a table of anything else's is left out."""
    if target is None or graph.manifest.targets:
        return {}
    redirection = redirection_for(graph.manifest, target)
    own = next((file.catalog for file in redirection.databases if file.writable), None)
    sources = {table for name in graph.models for table in graph.sources(name)}
    copies = {source: redirection.redirect(source) for source in sources}
    for source, copy in copies.items():
        if own and not is_writable(copy, redirection.databases):
            copies[source] = TableName(own, copy.schema, f"{source.catalog}__{source.table}")
    # A target with one schema would give `raw.orders` the table of the model `orders`.
    models = [*graph.owners, *graph.neighbours]
    uses = Counter([*copies.values(), *map(redirection.redirect, models)])
    for source, copy in copies.items():
        if uses[copy] > 1:
            copies[source] = replace(copy, table=f"{source.schema}__{copy.table}")
    uses = Counter([*copies.values(), *map(redirection.redirect, models)])
    production = {table.key[:2] for table in (*sources, *models)}
    return {s: c for s, c in copies.items() if uses[c] == 1 and c.key[:2] not in production}
