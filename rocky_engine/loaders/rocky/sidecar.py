"""The TOML that describes a model: its sidecar or frontmatter, its group, its folder's defaults."""

from typing import Any, ClassVar

from pydantic import Field

from rocky_engine.model.config import IN_THE_WAREHOUSE, Budget, DeclaredSource
from rocky_engine.model.freshness import Freshness
from rocky_engine.model.masks import ColumnTags, RetentionDays
from rocky_engine.model.strategy import Strategy
from rocky_engine.model.tests import DataTest, UnitTest, UseTest
from rocky_engine.settings import CatalogName, Identifier, Settings


class SchemaTarget(Settings):
    catalog: CatalogName | None = None
    schema_name: Identifier | None = Field(None, alias="schema")


class ModelTarget(SchemaTarget):
    table: Identifier | None = None


class Skip(Settings):
    eligible: bool | None = None
    deterministic: bool | None = None


class SurrogateKey(Settings):
    name: Identifier
    columns: tuple[Identifier, ...] = Field(min_length=1)


class ColumnNotes(Settings):
    description: str | None = None


class Labels(Settings):
    """What Rocky would put on the table in the warehouse."""

    inert = "tags"
    lenient = True

    @classmethod
    def unknown_key_hint(cls, key: str) -> str:
        return f"remove it, and {IN_THE_WAREHOUSE}"


class Sidecar(Settings):
    name: Identifier | None = None
    intent: str | None = None
    group: Identifier | None = None
    args: dict[str, str | int] = Field(default_factory=dict)
    target: ModelTarget = Field(default_factory=ModelTarget.model_construct)
    strategy: Strategy | None = None
    depends_on: tuple[str, ...] = ()
    sources: tuple[DeclaredSource, ...] = ()
    skip: Skip = Field(default_factory=Skip.model_construct)
    surrogate_key: tuple[SurrogateKey, ...] = ()
    tags: dict[str, str] = Field(default_factory=dict)
    tests: tuple[DataTest, ...] = ()
    use_test: tuple[UseTest, ...] = ()
    test: tuple[UnitTest, ...] = ()
    budget: Budget | None = None
    freshness: Freshness | None = None
    columns: dict[str, ColumnNotes] = Field(default_factory=dict)
    classification: ColumnTags = Field(default_factory=dict)
    retention: RetentionDays | None = None
    adapter: str | None = None  # it can only repeat the pipeline's
    governance: Labels | None = None

    inert = "description comment doc docs notes meta owner owners author team"
    unbuilt: ClassVar[dict[str, str]] = {
        **dict.fromkeys(("pre_hook", "post_hook"), "run that SQL around `rocky run`"),
        **dict.fromkeys(
            ("format", "format_options"),
            "take the warehouse's own format, or the content_addressed strategy for Delta",
        ),
    }
    lenient = True

    @classmethod
    def normalize(cls, table: dict[str, Any]) -> dict[str, Any]:
        """`description` is dbt's word for `intent`."""
        if "intent" in table or not isinstance(table.get("description"), str):
            return table
        return {"intent" if key == "description" else key: each for key, each in table.items()}


class Group(Settings):
    schema_template: str | None = None
    strategy: Strategy | None = None
    tags: dict[str, str] = Field(default_factory=dict)
    enforce: bool = False
    governance: Labels | None = None


class Defaults(Settings):
    target: SchemaTarget = Field(default_factory=SchemaTarget.model_construct)
    strategy: Strategy | None = None
    intent: str | None = None
    freshness: Freshness | None = None

    def over(self, above: "Defaults") -> "Defaults":
        """These settings, with what they leave out taken from a folder above.

        The keys of a strategy or of a freshness rule belong together, so each is taken whole.
        """
        own, inherited = self.target, above.target
        return Defaults.model_construct(
            target=SchemaTarget.model_construct(
                catalog=inherited.catalog if own.catalog is None else own.catalog,
                schema_name=own.schema_name or inherited.schema_name,
            ),
            strategy=self.strategy or above.strategy,
            intent=self.intent or above.intent,
            freshness=self.freshness or above.freshness,
        )
