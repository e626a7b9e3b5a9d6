"""The names that are visible at one point of a query, and what they stand for."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from rocky_engine.sql.names import fold
from rocky_engine.sql.query import EVERY_COLUMN, NO_TABLE, Flow, Origin, Output

Origins = frozenset[Origin]

_STRENGTH = {"direct": 0, "cast": 1, "try_cast": 2, "expression": 3}
# What DuckDB adds to the name of a column that is selected twice.
_REPEAT = re.compile(r"(.+)[_:][0-9]+", re.DOTALL)


def stronger(outer: str, inner: str) -> str:
    """The transform that describes two in a row. An aggregation outranks the rest."""
    return max(outer, inner, key=lambda transform: _STRENGTH.get(transform, len(_STRENGTH)))


def through(transform: str, origins: Iterable[Origin]) -> Origins:
    return frozenset(o._replace(transform=stronger(transform, o.transform)) for o in origins)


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


def stems(name: str) -> Iterator[str]:
    """The names that DuckDB may have made this one from: `email` for `email_1`."""
    while repeat := _REPEAT.fullmatch(name):
        name = repeat[1]
        yield name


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
        origin._replace(column=name, guessed=len(stars) > 1)
        if origin.column == EVERY_COLUMN and origin.transform == "direct"
        else origin
        for origin in all_origins(carrying)
    )


@dataclass(frozen=True)
class FromItem:
    """One item of a FROM clause."""

    alias: str  # folded
    outputs: tuple[Output, ...]
    table: int | None = None  # its place in Query.tables, when it is a stored table or view


@dataclass
class Scope:
    ctes: Mapping[str, tuple[Output, ...]]
    parent: "Scope | None" = None
    relations: list[FromItem] = field(default_factory=list)
    selected: list[Output] = field(default_factory=list)  # later items may use these aliases

    def outwards(self) -> Iterator["Scope"]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    def visible(self) -> Iterator[FromItem]:
        for scope in self.outwards():
            yield from scope.relations

    def origins(self, parts: list[str]) -> Origins:
        """The best guess at where a column reference comes from. Lineage only, not the gate."""
        for relation in self.visible():
            for index, part in enumerate(parts[:-1]):
                if fold(part) == relation.alias:
                    name, outputs = parts[index + 1], relation.outputs
                    named = origins_of(name, outputs, by_star=False)
                    known = _unnamed(name, outputs, ()) if named is None else named
                    found = _or_nowhere(name, known) | _rivals(name, outputs, named is not None)
                    return found if index + 2 == len(parts) else through("expression", found)
        # `alias.total` names another item of the select list.
        is_alias = len(parts) > 1 and fold(parts[0]) == "alias"
        doubts = doubted(self.origins(parts[1:])) if is_alias else frozenset()
        name, known = parts[0], None
        for scope in (each for each in self.outwards() if each.relations or each.selected):
            outputs = tuple(output for each in scope.relations for output in each.outputs)
            named = origins_of(name, outputs, by_star=False)
            here = _unnamed(name, outputs, scope.selected) if named is None else named
            doubts |= _rivals(name, outputs, named is not None)
            if known is None:
                known = here
            elif here:
                doubts |= doubted(here)  # the inner tables may lack the column
            if named is not None:
                break
            # A relation's name, where a column's would stand, is its whole row.
            rows = (each for each in scope.relations if each.alias == fold(parts[-1]))
            doubts |= doubted(all_origins(output for each in rows for output in each.outputs))
        found = _or_nowhere(name, known) | doubts
        return found if len(parts) == 1 else through("expression", found)


def _or_nowhere(name: str, origins: Origins | None) -> Origins:
    """A column that comes from no table is known by its name, so that its uses can be found."""
    return origins or frozenset([Origin(NO_TABLE, fold(name), "direct", flow=Flow.DOUBT)])


def _rivals(name: str, outputs: Sequence[Output], is_named: bool) -> Origins:
    """What else a name may stand for, since the warehouse makes up some names and merges others."""
    starred = origins_of(name, outputs, by_star=True)
    if is_named:
        return doubted(starred or ())
    alike = set(stems(fold(name)))
    return doubted(
        all_origins(
            output
            for output in outputs
            if output.name is None
            or (output.spreads and starred is None)
            or (alike and fold(output.name) in alike)
        )
    )


def _unnamed(name: str, outputs: Iterable[Output], aliases: Iterable[Output]) -> Origins | None:
    """Where a name comes from that no output of the FROM clause has."""
    # A table's own column wins over an alias, but whether it has one is not known here.
    starred = origins_of(name, outputs, by_star=True)
    aliased = origins_of(name, aliases, by_star=False)
    return aliased if starred is None else starred | (aliased or frozenset())


def qualifier_length(reference: list[str], table: list[str]) -> int | None:
    """How many leading parts of a column's dotted name spell the table's, if two or more do.

    >>> qualifier_length(["shop", "raw", "orders", "id"], ["raw", "orders"])
    3
    """
    for count in range(2, min(len(reference), 4)):
        shared = min(count, len(table))
        if reference[count - shared : count] == table[-shared:]:
            return count
    return None


def recurring(outputs: list[Output]) -> list[Output]:
    """Each round of a recursive query can move a value to another column."""
    anywhere = doubted(all_origins(outputs))
    return [replace(output, origins=output.origins | anywhere) for output in outputs]


def all_origins(outputs: Iterable[Output]) -> Origins:
    return frozenset(origin for output in outputs for origin in output.origins)


def whole_table(table: int) -> Output:
    """The columns of `Query.tables[table]`, whose names are not known."""
    return Output(EVERY_COLUMN, frozenset([Origin(table, EVERY_COLUMN, "direct")]))


def opaque_outputs(origins: Origins, names: list[str]) -> list[Output]:
    """The columns of a relation that says nothing about them, beyond the names it was given."""
    unknown = Origin(NO_TABLE, EVERY_COLUMN, "direct", flow=Flow.DOUBT)
    return [Output(name, origins) for name in names] or [Output(EVERY_COLUMN, origins | {unknown})]


def renamed(outputs: Iterable[Output], names: list[str]) -> tuple[Output, ...]:
    outputs = tuple(outputs)
    if any(output.name == EVERY_COLUMN for output in outputs[: len(names)]):
        unknown = through("expression", all_origins(outputs))
        return (*(Output(name, unknown) for name in names), *outputs)
    if len(names) > len(outputs):
        # One output is several columns, so the positions are unknown.
        unknown = doubted(all_origins(outputs))
        return (*(Output(name, unknown) for name in names), Output(None, unknown, "expression"))
    named = [replace(output, name=name) for output, name in zip(outputs, names, strict=False)]
    return (*named, *outputs[len(names) :])


def combine(branches: list[list[Output]], by_name: bool) -> list[Output]:
    """The outputs of a set operation, each with the origins it has in any branch."""
    combined = list(branches[0])
    stars = {(output.name, output.excluded) for branch in branches for output in branch}
    only_stars = {len(branch) for branch in branches} == {1} and len(stars) == 1
    for branch in branches[1:]:
        positional = not by_name and all(o.name != EVERY_COLUMN for o in combined + branch)
        for index, output in enumerate(combined):
            if positional:
                more = all_origins(branch[index : index + 1])
            else:
                name = output.name or ""
                named = origins_of(name, branch, by_star=False)
                more = named or origins_of(name, branch, by_star=True) or frozenset()
            if by_name:
                if output.name != EVERY_COLUMN:
                    more |= _rivals(name, branch, named is not None)
            elif only_stars and not positional:
                more |= doubted(output.origins | all_origins(branch), Flow.ORDER)
            elif not positional or len(branch) != len(combined):
                more |= doubted(all_origins(branch))
            combined[index] = replace(output, origins=output.origins | more)
        if by_name:
            known = {fold(output.name or "") for output in combined}
            combined += [output for output in branch if fold(output.name or "") not in known]
    return combined
