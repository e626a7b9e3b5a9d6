"""Sets of the columns that a value comes from, and how they change on its way to an output."""

from collections.abc import Iterable
from dataclasses import replace

from rocky_engine.sql.names import fold
from rocky_engine.sql.query import EVERY_COLUMN, Flow, Origin, Output

Origins = frozenset[Origin]

_STRENGTH = {"direct": 0, "cast": 1, "try_cast": 2, "expression": 3}


def stronger(outer: str, inner: str) -> str:
    """The transform that describes two in a row. An aggregation outranks the rest."""
    top = len(_STRENGTH)
    return inner if _STRENGTH.get(inner, top) > _STRENGTH.get(outer, top) else outer


def through(transform: str, origins: Iterable[Origin]) -> Origins:
    return frozenset(
        Origin(table, column, stronger(transform, inner), guessed, flow)
        for table, column, inner, guessed, flow in origins
    )


def counted(origins: Iterable[Origin]) -> Origins:
    """A count shows none of the values that it counts."""
    known = (origin for origin in origins if origin.flow in (Flow.VALUE, Flow.COUNT))
    return frozenset(origin._replace(flow=Flow.COUNT) for origin in known)


def doubted(origins: Iterable[Origin], flow: Flow = Flow.DOUBT) -> Origins:
    """These may reach an output, whole. Lineage leaves them out, and tags do not."""
    return frozenset(
        o._replace(transform="expression", flow=flow if o.flow is Flow.VALUE else o.flow)
        for o in origins
        if o.flow is not Flow.COUNT
    )


def settled(outputs: Iterable[Output]) -> tuple[Output, ...]:
    """A query's outputs, with their known origins apart from what they may reveal."""

    def split(output: Output) -> Output:
        if all(origin.flow is Flow.VALUE for origin in output.origins):
            return output
        known = frozenset(origin._replace(flow=Flow.VALUE) for origin in counted(output.origins))
        reveals = frozenset(origin for origin in output.origins if origin.flow is not Flow.COUNT)
        return replace(output, origins=known, reveals=reveals)

    return tuple(map(split, outputs))


def origins_of(name: str, outputs: Iterable[Output], *, by_star: bool) -> Origins | None:
    """Where column `name` comes from: an output of that name, or a star that may carry it."""
    key = fold(name)
    if not by_star:
        # Folding keeps a name's length, which is quicker to compare.
        size = len(key)
        named = [o for o in outputs if o.name and len(o.name) == size and fold(o.name) == key]
        return all_origins(named) if named else None
    stars = [output for output in outputs if output.name == EVERY_COLUMN]
    carrying = [star for star in stars if key not in star.excluded]
    if not carrying:
        return None
    return frozenset(
        Origin(origin.table, name, "direct", len(stars) > 1, origin.flow)
        if origin.column == EVERY_COLUMN and origin.transform == "direct"
        else origin
        for origin in all_origins(carrying)
    )


def all_origins(outputs: Iterable[Output]) -> Origins:
    return frozenset().union(*[output.origins for output in outputs])
