"""One model, with its settings merged from sidecar, group and folder defaults."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rocky_engine.adapters.facts import SEED_PREFIX
from rocky_engine.errors import ProjectError
from rocky_engine.loaders.rocky.sidecar import Defaults, Group, Sidecar, Skip, SurrogateKey
from rocky_engine.model.config import Budget, DeclaredSource
from rocky_engine.model.contract import Contract
from rocky_engine.model.freshness import Freshness
from rocky_engine.model.strategy import (
    FullRefresh,
    Strategy,
)
from rocky_engine.model.tests import CheckSeverity, DataTest, UnitTest
from rocky_engine.sql.dialects import DUCKDB, Dialect
from rocky_engine.sql.names import IDENTIFIER, Namespace, TableName, fold

if TYPE_CHECKING:
    from rocky_engine.loaders.replication.config import InlineChecks
    from rocky_engine.loaders.replication.schema_pattern import Components
    from rocky_engine.loaders.rocky.seeds import Seed

# Before a seed's name, where a stamp has the model's.

_DEFAULT_STRATEGY = FullRefresh()


@dataclass(frozen=True)
class ReplicatedTable:
    """Where the model of a replicated table comes from."""

    source: TableName
    source_type: str
    components: "Components"
    checks: "InlineChecks"
    columns: tuple[str, ...] | None
    namesakes: tuple[TableName, ...] = ()  # other sources' tables, for `cross_source_overlap`

    @property
    def asset_key(self) -> tuple[str, ...]:
        values = ([each] if isinstance(each, str) else each for each in self.components.values())
        return (self.source_type, *(part for parts in values for part in parts), self.source.table)

    @property
    def tenant(self) -> str | None:
        found = self.components.get("tenant")
        return found if found is None or isinstance(found, str) else "/".join(found)

    def has_column(self, name: str) -> bool:
        return self.columns is None or fold(name) in map(fold, self.columns)

    def severity(self, configured: CheckSeverity) -> CheckSeverity:
        return configured if self.checks.fail_on_error else CheckSeverity.WARNING


@dataclass(frozen=True)
class Model:
    name: str
    path: Path
    file: str  # the path as messages show it
    sql: str  # frontmatter is blanked, so line numbers are the file's
    target: TableName  # as configured, before any redirection
    strategy: Strategy
    depends_on: tuple[str, ...]
    sources: tuple[DeclaredSource, ...]
    skip: Skip
    surrogate_keys: tuple[SurrogateKey, ...]
    tags: Mapping[str, str]
    group: str | None
    description: str | None
    tests: tuple[DataTest, ...]
    unit_tests: tuple[UnitTest, ...]
    budget: Budget | None
    freshness: Freshness | None
    column_descriptions: Mapping[str, str]
    classification: Mapping[str, str]  # each classified column's tag
    retention_days: int | None = None
    contract: Contract | None = None
    dialect: Dialect = DUCKDB
    copy: ReplicatedTable | None = None
    seed: "Seed | None" = None  # the file that the table is loaded from, in place of any SQL
    # A hash of the environment variables that `target` is made from. Empty if there are none.
    # It tells an edited target from the same files in another environment, and is in no key.
    target_environment: str = ""

    @property
    def stamp_name(self) -> str:
        """The owner that the stamp on its table names."""
        return SEED_PREFIX + self.seed.name if self.seed else self.name

    @property
    def is_ephemeral(self) -> bool:
        return self.strategy.relation is None

    @property
    def is_data(self) -> bool:
        """Whether its readers take its rows as they take a source's, whatever logic made them."""
        return bool(self.seed or self.copy or self.strategy.keeps_history)

    @property
    def is_rebuilt_from_query(self) -> bool:
        """Whether each build replaces its table with the query's whole result."""
        return self.strategy.relation == "table" and not (self.strategy.keeps_rows or self.seed)

    @property
    def is_governed(self) -> bool:
        return bool(self.classification or self.retention_days)

    @property
    def is_view(self) -> bool:
        return self.strategy.relation == "view" or self.refreshes_itself

    @property
    def refreshes_itself(self) -> bool:
        return self.strategy.relation in ("materialized view", "dynamic table")


def assemble(
    path: Path,
    file: str,
    sql: str,
    sidecar: Sidecar,
    group: Group,
    defaults: Defaults,
    namespace: Namespace,
    dialect: Dialect,
) -> Model:
    """Merge the layers. The sidecar wins, then the group, then the defaults."""
    name = sidecar.name or path.stem
    if not IDENTIFIER.fullmatch(name):
        raise ProjectError(
            f"{name!r} is not a valid model name",
            hint="use only A-Z, a-z, 0-9 and _ in the file's name, or set `name` in its sidecar",
        )
    _check_group(sidecar, group)
    own, inherited = sidecar.target, defaults.target
    catalog = inherited.catalog if own.catalog is None else own.catalog
    schema = own.schema_name or _group_schema(sidecar, group) or inherited.schema_name
    return Model(
        name=name,
        path=path,
        file=file,
        sql=sql,
        target=TableName(
            catalog or namespace.catalog, schema or namespace.schema, own.table or name
        ),
        strategy=sidecar.strategy or group.strategy or defaults.strategy or _DEFAULT_STRATEGY,
        depends_on=sidecar.depends_on,
        sources=sidecar.sources,
        skip=sidecar.skip,
        surrogate_keys=sidecar.surrogate_key,
        tags={**group.tags, **sidecar.tags},
        group=sidecar.group,
        description=sidecar.intent or defaults.intent,
        tests=sidecar.tests,
        unit_tests=sidecar.test,
        budget=sidecar.budget,
        freshness=sidecar.freshness or defaults.freshness,
        column_descriptions={c: n.description for c, n in sidecar.columns.items() if n.description},
        classification=sidecar.classification,
        retention_days=sidecar.retention,
        dialect=dialect,
    )


def _check_group(sidecar: Sidecar, group: Group) -> None:
    own_schema = sidecar.target.schema_name
    if sidecar.args and own_schema:
        raise ProjectError(
            "[args] fill the group's schema_template, but the model sets its own schema",
            hint="remove [args] or `target.schema`",
        )
    overrides = {
        "target.schema": own_schema and group.schema_template,
        "strategy": sidecar.strategy and group.strategy,
    }
    for key, overridden in overrides.items():
        if group.enforce and overridden:
            raise ProjectError(
                f"`{key}` is set here, but the group '{sidecar.group}' enforces its own",
                hint=f"remove `{key}`, or set `enforce = false` in the group",
            )


def _group_schema(sidecar: Sidecar, group: Group) -> str | None:
    def fill(placeholder: re.Match[str]) -> str:
        if placeholder[1] not in sidecar.args:
            raise ProjectError(
                f"the schema_template of group '{sidecar.group}' needs {placeholder[0]}",
                hint=f"set `{placeholder[1]}` under [args]",
            )
        return str(sidecar.args[placeholder[1]])

    if group.schema_template is None:
        return None
    schema = re.sub(r"\{([^{}]*)\}", fill, group.schema_template)
    if not IDENTIFIER.fullmatch(schema):
        raise ProjectError(
            f"the schema_template of group '{sidecar.group}' gives the invalid name {schema!r}",
            hint="use only A-Z, a-z, 0-9 and _ in the template and in [args]",
        )
    return schema
