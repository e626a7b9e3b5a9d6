"""Keeps the tags, masking policies and retention of a run's tables in line with the project."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

from rocky_engine.adapters.facts import CatalogSnapshot
from rocky_engine.adapters.interface import Session
from rocky_engine.adapters.rules import Mask, TableRules, env_mark
from rocky_engine.errors import RockyError, RunRefused, located
from rocky_engine.governance.classification import Classifier
from rocky_engine.governance.rules import no_such_column, tagged_but_absent
from rocky_engine.governance.tags import Tags
from rocky_engine.governance.views import ViewDestination
from rocky_engine.model.graph import Graph
from rocky_engine.model.masks import DEFAULT_ENV
from rocky_engine.model.model import Model
from rocky_engine.places import place_in
from rocky_engine.sql.query import EVERY_COLUMN
from rocky_engine.wording import ENV

T = TypeVar("T")


@dataclass(frozen=True)
class _ByColumn(Mapping[str, T]):
    """A value for each column that `applies` picks, even one that only the warehouse can name."""

    tags: Tags
    applies: Callable[[list[str]], bool]
    value: Callable[[str], T]

    def __getitem__(self, column: str) -> T:
        if not self.applies(self.tags.names(column)):
            raise KeyError(column)
        return self.value(column)

    def __iter__(self) -> Iterator[str]:
        return (column for column in (*self.tags.named, EVERY_COLUMN) if column in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


class Policies:
    def __init__(
        self,
        graph: Graph,
        destination: ViewDestination,
        catalog: CatalogSnapshot,
        session: Session,
        env: str | None,
    ) -> None:
        """Raises if the run must not start. Nothing is written."""
        self._file = graph.manifest.file
        self._policy = graph.manifest.settings.mask_policy
        self._destination = destination
        models = {table: graph.models[name].spec for table, name in destination.writes.items()}
        # A table that is about to lose its last tag counts, so that its masks come off.
        self._classified = classified = [
            table
            for table, model in models.items()
            if destination.tags_before.of(model.name) or destination.tags_after.of(model.name)
        ]
        self._models = {t: m for t, m in models.items() if m.retention_days or t in classified}
        self._existing = {t: r.kind for t in classified if (r := catalog.relations.get(t))}
        self._env = env or self._earlier_env(session, catalog)
        if classified and (doubt := self._policy.doubt_about(self._env)):
            raise RunRefused(doubt[0], hint=doubt[1], file=self._file, key="mask")
        self.applied_env = self._env if classified else None
        self._rules = {
            t: self._rules_of(m, destination.tags_after) for t, m in self._models.items()
        }
        for table in classified:
            if not session.governed().can_govern(_kind(models[table])):
                self._refuse_unmasked(models[table], session.dialect.name)
        self.warnings: list[str] = []
        if env and not classified:
            self.warnings.append(
                ENV + " is accepted but has no effect here: no model is classified"
            )

    def _earlier_env(self, session: Session, catalog: CatalogSnapshot) -> str:
        """Return the environment in force, so that leaving out --env brings no weaker masks."""
        marks = {mark for table in self._existing for mark in session.governed().env_marks(table)}
        if self._classified and not marks:
            # The selected tables are new or were dropped, so the pipeline's others must tell.
            others = (
                self._destination.tables[name] for name in self._destination.tags_before.classified
            )
            found = (t for t in others if t not in self._existing and t in catalog.relations)
            marks = {mark for table in found for mark in session.governed().env_marks(table)}
        envs = [env for env in self._policy.envs if env_mark(env) in marks]
        if len(marks) > 1 or len(envs) < len(marks):
            raise RunRefused(
                "the tables have the masks of several environments, or of one that is not declared",
                hint="choose their masks with " + ENV,
                file=self._file,
                key="mask",
            )
        return envs[0] if envs else DEFAULT_ENV

    def _rules_of(self, model: Model, classifier: Classifier) -> TableRules:
        tags = classifier.of(model.name)

        def mask(names: list[str]) -> Mask | None:
            return self._policy.strictest(names, self._env)

        labels = _ByColumn(tags, bool, lambda column: str(tags.label(column)))
        masks = _ByColumn(tags, lambda n: mask(n) is not Mask.NONE, lambda c: mask(tags.names(c)))
        return TableRules(self._env, labels, masks, model.retention_days)

    def _refuse_unmasked(self, view: Model, warehouse: str) -> None:
        """A view that takes no policy shows a value masked only if the table that holds it does."""
        tags = self._destination.tags_after.on_no_table(view.name)
        for column in (*tags.named, EVERY_COLUMN):
            if self._policy.strictest(tags.names(column), self._env) is not Mask.NONE:
                raise RunRefused(
                    f"its column {column} is classified, but a view takes no mask on {warehouse}, "
                    "and no table that it reads has that tag",
                    hint='give it the strategy "materialized_view" or "full_refresh", or classify '
                    "the column in the table model that it reads",
                    file=view.file,
                    model=view.name,
                )

    @property
    def retained(self) -> list[str]:
        return [self._models[t].name for t, rules in self._rules.items() if rules.retention_was_set]

    def before_builds(self, session: Session) -> None:
        """Apply the tags to the existing tables, so that a new one covers the rows written."""
        session.governed().expect(self._rules)
        for table, kind in self._existing.items():
            rules = self._rules_of(self._models[table], self._destination.tags_before)
            try:
                session.governed().protect(table, kind, rules, is_current=False)
            except RockyError as error:
                message = f"its tags and masks were not applied: {error.message}"
                raise RunRefused(message, hint=error.hint, model=self._models[table].name) from None

    def after_builds(self, session: Session, current: Collection[str]) -> Iterator[tuple[str, str]]:
        """Apply tags, masks and retention. Yield each model for which that failed, and why."""
        for table, model in self._models.items():
            if model.name not in current:
                continue
            what = "its tags and masks were not applied"
            try:
                if table in self._classified:
                    session.governed().protect(
                        table, _kind(model), self._rules[table], is_current=True
                    )
                    _require_classified(model, [column.name for column in session.columns(table)])
                what = "its retention was not set"
                session.governed().retain(table, _kind(model), self._rules[table])
            except RockyError as error:
                message = f"{what}: {error.message}"
                yield model.name, located(message, error.hint, place_in(model.file), model.name)


def _kind(model: Model) -> str:
    return model.strategy.relation or "table"


def _require_classified(model: Model, columns: list[str]) -> None:
    for column in tagged_but_absent(model, columns):
        raise no_such_column(column, columns)
