"""The row filters and masks on a server's table, and the writes that they rule out."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from rocky_engine.errors import BuildError
from rocky_engine.sql.names import TableName, fold
from rocky_engine.wording import OWN_SCHEMA

# The name of a mask of ours. It tells its kind, type, environment and the identity that it exempts.
OWN_MASK = re.compile(r"rocky_mask_[a-z]+_\w{8}_(?P<env>\w{8})_(?P<builder>\w{16})")
ROW_FILTER, MASK = "row filter", "mask"


@dataclass(frozen=True)
class AccessPolicy:
    kind: str  # ROW_FILTER, MASK, or the warehouse's name for another kind
    name: str  # its `last_part`
    column: str | None = None  # folded
    is_retained: bool = False  # the warehouse keeps it when the table is replaced
    clause: str | None = None  # attaches it again, in the statement that replaces the table

    @property
    def is_ours(self) -> bool:
        return OWN_MASK.fullmatch(self.name) is not None

    def __str__(self) -> str:
        return f"the {self.kind} {self.name}" + (f" on {self.column}" if self.column else "")


def last_part(name: str) -> str:
    """Return a policy's own name, folded, without its schema and quotes."""
    return fold(name.rpartition(".")[2].strip('"`'))


def may_hide_rows(table: TableName, policies: Iterable[AccessPolicy]) -> BuildError:
    return BuildError(
        f"{table.short} has {_listed(policies)}, so this run may not see the rows that it keeps, "
        "and could repeat or lose some",
        hint="once the identity that builds is shown every row and value, say so under "
        f'[adapter]: policy_exempt_tables = ["{table.short}"]',
    )


def masked_by_another_builder(table: TableName, policy: AccessPolicy) -> BuildError:
    return BuildError(
        f"column {policy.column} of {table.short} is masked from this run, because another "
        "identity built the table",
        hint="run the model once as it was, with the column classified, which takes the mask over",
    )


def would_be_dropped(table: TableName, policies: Iterable[AccessPolicy]) -> BuildError:
    return BuildError(
        f"replacing {table.short} would drop {_listed(policies)}, and show its readers more",
        hint="protect a view of it instead; or have the policy's owner revoke the readers' access "
        "and take it off for this build, and then put both back",
    )


def would_stay_behind(table: TableName, policies: Iterable[AccessPolicy]) -> BuildError:
    return BuildError(
        f"its target has changed, and the new one would lack {_listed(policies)}, which "
        f"{table.short} has",
        hint="restore the target; or have the policy's owner revoke the readers' access, take it "
        "off, and put it on the new table after the run",
    )


def copy_would_lack(
    table: TableName, copy: TableName, policies: Iterable[AccessPolicy]
) -> BuildError:
    return BuildError(
        f"{copy.short} would lie among production's tables without {_listed(policies)}, which "
        f"{table.short} has",
        hint="build it in a schema of its own, with " + OWN_SCHEMA,
    )


def stage_would_show(table: TableName, schema: str) -> BuildError:
    return BuildError(
        f"its rows are staged in the schema {schema}, where no row filter or mask for "
        f"{table.short} would cover them",
        hint="once only those who may see every value can read that schema, say so under "
        f'[adapter]: private_schemas = ["{schema}"]',
    )


def _listed(policies: Iterable[AccessPolicy]) -> str:
    return " and ".join(map(str, policies))
