"""What dbt's parse says of a project, as typed values that need no dbt to read."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import JsonValue

from rocky_engine.documents import Value
from rocky_engine.model.model import Skip
from rocky_engine.sql.names import TableName

Json = Mapping[str, JsonValue]


class DbtColumn(Value):
    name: str
    description: str = ""
    data_type: str | None = None
    tags: tuple[str, ...] = ()


class DbtRelation(Value):
    """A node that has a table or a view, or a source."""

    id: str  # dbt's `unique_id`
    name: str  # unique in the project, which dbt's own names need not be
    catalog: str
    schema_name: str
    identifier: str
    path: Path
    description: str
    columns: tuple[DbtColumn, ...]
    tags: tuple[str, ...]
    meta: Json

    @property
    def table(self) -> TableName:
        return TableName(self.catalog, self.schema_name, self.identifier)


class DbtSource(DbtRelation):
    source_name: str
    table_name: str
    location: str | None  # what dbt-duckdb puts after FROM, if that is not its table


class DbtNode(DbtRelation):
    """A model, a seed or a snapshot. An ephemeral model is none: its readers take its parents."""

    kind: Literal["model", "seed", "snapshot"]
    dbt_name: str  # as `ref` takes it
    version: str | None
    group: str | None
    group_emails: tuple[str, ...]  # of its group's owner
    materialization: str
    is_python: bool
    template: str  # the file's text, before dbt renders it
    parents: tuple[str, ...]  # the ids of nodes and sources
    # A hash of its text, its settings as written, the macros that it calls and the project's
    # variables that those name. No target is in it.
    definition: str
    # A hash of only its text and its macros, without comments. A seed or a snapshot has none.
    code_key: str
    skip: Skip  # from `meta.rocky.skip`
    config: Json  # without the keys that only describe it
    # Column types, constraints and descriptions, where a build writes them to the warehouse.
    persisted: JsonValue = None
    has_hooks: bool = False
    touches_other_tables: bool = False  # through a foreign key, or a view of its latest version


class DbtTest(Value):
    id: str
    name: str  # unique among its owner's tests
    kind: str  # the generic test's name, or "singular" or "unit"
    owner: str  # the name of the node or source that its result is reported under
    # False for a unit test, and for one that could as well have another owner.
    is_attached: bool
    definition: str  # a hash of its text, its arguments and its settings as written
    column: str | None
    is_warning: bool
    parents: tuple[str, ...]
    path: Path
    description: str
    config: Json


class RockyModel(Value):
    """One of the pipeline's own models, as dbt's graph has it."""

    id: str
    name: str
    table_parts: tuple[str, str, str]
    custom_schema: str | None  # as its settings give it
    readers: tuple[str, ...]  # the ids of the nodes and tests that read it, by `ref` or `source`
    # From its entry in dbt's YAML, which a model that was moved over may still have.
    description: str
    tags: tuple[str, ...]
    meta: Json
    group: str | None
    group_emails: tuple[str, ...]

    @property
    def table(self) -> TableName:
        return TableName(*self.table_parts)


class DbtProfile(Value):
    """The output of the profile that dbt chose. It holds no secret."""

    target: str
    targets: tuple[str, ...]  # the names of all the profile's outputs
    same_file: tuple[str, ...]  # those of them that name this one's database file
    type: str
    schema_name: str
    adapter: Json | None  # the `[adapter]` table for the same warehouse, if there can be one


class DbtProject(Value):
    name: str
    root: Path
    profile: DbtProfile
    nodes: tuple[DbtNode, ...]
    sources: tuple[DbtSource, ...]
    tests: tuple[DbtTest, ...]
    rocky_models: tuple[RockyModel, ...] = ()
    model_folders: tuple[Path, ...]
    # What the parse depends on: files and folders, and the names of environment variables.
    watched: tuple[Path, ...]
    variables: tuple[str, ...]
    # A hash of the versions of dbt and its adapter, which stands for their own macros.
    versions: str
    # A hash of the project's macros that a materialization may call.
    overrides: str

    @cached_property
    def by_id(self) -> dict[str, DbtNode]:
        return {node.id: node for node in self.nodes}

    @cached_property
    def ids(self) -> dict[str, str]:
        """The id of each model of either kind, by its name."""
        return {n.name: n.id for n in self.nodes} | {m.name: m.id for m in self.rocky_models}

    def models_read_by(self, reader: DbtNode | DbtTest) -> tuple[str, ...]:
        """Return the names of a node's or a test's parents, of either kind."""
        dbts = (self.by_id[key].name for key in reader.parents if key in self.by_id)
        return (*dbts, *(model.name for model in self.rocky_models if reader.id in model.readers))
