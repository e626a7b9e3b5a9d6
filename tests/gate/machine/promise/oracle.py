"""Holds a run to the promise, from the tables before and after it and from how each was made."""

from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import datetime

from rocky_engine.errors import RunRefused
from rocky_engine.state.records import ModelStatus
from tests.gate.machine.late_rows import CatchUp, has_only_grown, repeats_an_id
from tests.gate.machine.promise.logic import SHAPES, Logic, differs, evaluate
from tests.gate.machine.promise.plans import SEED, USER_VIEW, Model, offends
from tests.gate.machine.promise.strategies import STRATEGIES, Build
from tests.gate.machine.promise.world import Relation
from tests.gate.machine.referee import was_sliced
from tests.gate.machine.violations import (
    BadRowsPublished,
    LostRows,
    MissedRows,
    NeedlessFailure,
    NeedlessRefusal,
    StrayWrite,
    WrongTable,
)


@dataclass(frozen=True)
class Made:
    """The last build of one model in one place."""

    table: str
    model: Model
    logic: Logic
    oldest_logic: Logic  # of its oldest rows, which is what its readers follow
    at: datetime
    rows: list
    stamped: bool = True
    recorded: bool = True
    inputs: dict | None = None  # the rows of each table under its query
    is_complete: bool = False  # it equals its query, and no input has ever lost a row


@dataclass
class Allowed:
    """What a run may do with one model."""

    tables: list = field(default_factory=list)  # the rows that it may leave; none if it must stop
    refusal: str | None = None  # why it may refuse
    may_fail: bool = False
    rebuilds: bool = False
    # If it carries on from its rows and looks for late ones: how it may add to each of `tables`.
    catch_ups: list = field(default_factory=list)


class Missing(Exception):
    """A query reads a table that does not exist."""


class Oracle:
    def __init__(self, world, tally: Counter):
        self._world = world
        self._tally = tally
        self.made = {}  # by place and model

    def lose_store(self):
        self.made = {key: replace(made, recorded=False) for key, made in self.made.items()}

    def run(self, run):
        """Gives the models that had something at stake if the run was refused, or else None."""
        world = self._world
        before = world.contents()
        walk = _Walk(world, run, dict(self.made), before)
        self._tally["runs"] += 1
        try:
            result = world.run(run)
        except RunRefused as refusal:
            self._tally["refusals"] += 1
            _check_untouched(before, world.contents(), but=())
            if reasons := walk.reasons_to_refuse():
                return reasons
            raise NeedlessRefusal(str(refusal)) from refusal
        walk.check(result, world.contents(), self._tally)
        self.made = walk.made
        return None


def _check_untouched(before, after, but):
    for table in sorted((before.keys() | after.keys()) - set(but)):
        if table not in before or not before[table].is_as(after.get(table)):
            raise StrayWrite(f"{table} was {before.get(table)}\nand is {after.get(table)}")


class _Walk:
    """Goes through the models of one run, parents first, and keeps the tables up to date."""

    def __init__(self, world, run, made, before):
        self._world, self._run, self._before = world, run, before
        self.made = made
        self._tables = dict(before)
        self._models = {SEED: Model()} | world.models
        self._selected = [
            name
            for name, model in self._models.items()
            if model.kind != "ephemeral" and (not run.models or name in run.models)
        ]
        if not run.defers and any(self._names(name, SEED) for name in self._selected):
            self._select_the_seed()

    def _names(self, name, relation):
        """Whether the model's SQL names it, ephemeral parents included."""
        reads = self._models[name].reads
        inlined = [r for r in reads if r in self._models and self._models[r].kind == "ephemeral"]
        return relation in reads or any(self._names(parent, relation) for parent in inlined)

    def _bypasses_the_run(self, name):
        """Whether the user's view leads it to production's copy of a model that this run builds."""
        is_rebuilt = self._world.user_view[1] in self._selected
        return self._run.place != "production" and is_rebuilt and self._names(name, USER_VIEW)

    def _select_the_seed(self):
        self._selected = list(dict.fromkeys([SEED, *self._selected]))

    def reasons_to_refuse(self):
        """Plays the run as it would have gone."""
        reasons = {}
        for name in self._selected:
            allowed = self._allowed(name)
            if allowed.refusal:
                reasons[name] = allowed.refusal
            if allowed.tables:
                self._follow(name, Relation(allowed.tables[0]))
        return reasons

    def check(self, result, after, tally):
        executions = {execution.model_name: execution for execution in result.executions}
        if SEED in executions and not self._run.defers:
            self._select_the_seed()  # it may be read through a view
        # The views that stand in for moved tables go when their readers have been built.
        in_use = {made.table for made in self.made.values()} | {f"shop.{USER_VIEW}"}
        written = [
            t for t, relation in self._before.items() if relation.definition and t not in in_use
        ]
        stopped = set()
        for name in self._selected:
            execution, table = executions.get(name), self._world.table(name, self._run.place)
            made = self._stored(name)[0]
            written += [table, made and made.table]
            tally[execution.status.value if execution else "held"] += 1
            if execution is None:
                self._check_held(name, stopped)
            else:
                allowed = self._allowed(name)
                fails_a_check = any(check.blocks for check in execution.checks)
                tally["failed checks"] += fails_a_check
                if execution.status is not ModelStatus.FAILED and not fails_a_check:
                    self._check_rows(name, allowed, after.get(table), execution)
                    tally["rebuilds"] += allowed.rebuilds
                    tally["sliced"] += self._models[name].kind == "table" and was_sliced(execution)
                    tally["caught up"] += after[table].rows not in map(sorted, allowed.tables)
                    is_complete = self._check_late_rows(name, allowed, after[table].rows, execution)
                    self._follow(name, after[table], is_complete)
                    continue
                if not allowed.may_fail:
                    raise NeedlessFailure(f"{name}: {execution.error or execution.checks}")
            stopped.add(name)
            self._check_left_as_it_was(name, after)
        _check_untouched(self._before, after, but=written)

    def _check_left_as_it_was(self, name, after):
        """Its rows may have been taken to its new target all the same."""
        table, made = self._world.table(name, self._run.place), self._stored(name)[0]
        was = self._before.get(made.table if made else table)
        if made and table != made.table and table not in after:
            table = made.table
        if not (was.is_as(after.get(table)) if was else table not in after):
            raise BadRowsPublished(f"{table} was\n{_show(was)}\nand is\n{_show(after.get(table))}")
        if made and was:
            self._tables[table] = was
            self.made[self._key(name)] = replace(made, table=table)

    def _key(self, name):
        return self._run.place, name

    def _check_rows(self, name, allowed, relation, execution):
        if not allowed.tables:
            raise LostRows(f"{name} was built, though {allowed.refusal}")
        if relation and self._models[name].is_checked and offends(relation.rows):
            raise BadRowsPublished(f"{name} holds {_show(relation)}")
        if relation and relation.rows in map(sorted, allowed.tables):
            return
        objections = [way.objection(relation.rows) for way in allowed.catch_ups if relation]
        if all(objections):
            violation = objections[0] if objections else WrongTable()
            violation.add_note(
                f"{name} ({execution.status}, {execution.reason}) holds\n{_show(relation)}\n"
                f"and not\n{_show(Relation(sorted(allowed.tables[0])))}"
            )
            raise violation

    def _check_late_rows(self, name, allowed, rows, execution):
        """What it could know of must be applied or reported. Gives whether it is complete."""
        model, (made, stored) = self._models[name], self._stored(name)
        if not model.catches_up:
            return False
        if stored is None or self._run.full_refresh:
            return True
        logic, table = self._logic_of(name), self._world.table(name, self._run.place)
        is_as_left = made and made.recorded and made.stamped and made.rows == stored
        if not (is_as_left and (made.table, made.model, made.logic) == (table, model, logic)):
            return False
        if not allowed.catch_ups or (execution.slicing and execution.slicing.unapplied):
            return False
        catch_up, inputs = allowed.catch_ups[0], self._inputs(logic)
        known = {row.id for row in (*stored, *made.inputs[_driver(logic).table], *rows)}
        if late := [row for row in catch_up.query if row.id not in known]:
            raise MissedRows(f"{name} ({execution.reason}) lacks {_show(Relation(late))}")
        if not (made.is_complete and has_only_grown(made.inputs, inputs)):
            return False
        if violation := catch_up.shortfall(rows):
            violation.add_note(f"{name} ({execution.reason}) holds\n{_show(Relation(rows))}")
            raise violation
        return True

    def _inputs(self, logic):
        found = {}
        for parent in filter(None, (logic.a, logic.b)):
            found |= {parent.table: self._read(parent)} if parent.table else self._inputs(parent)
        return found

    def _check_held(self, name, stopped):
        for above in self._ancestors(name):
            model, relation = self._models[above], self._tables.get(self._table_read(above))
            if above in stopped or (model.is_checked and relation and offends(relation.rows or [])):
                return
        raise NeedlessFailure(f"{name} did not run")

    def _ancestors(self, name):
        """By today's files, and by the definitions of the views that are left out."""
        made = self.made.get((self._place_read(name), name))
        reads = self._models[name].reads + (made.model.reads if made else [])
        reads = [self._world.user_view[1] if read == USER_VIEW else read for read in reads]
        parents = self._models.keys() & reads
        return parents.union(*map(self._ancestors, parents))

    def _follow(self, name, relation, is_complete=False):
        model, table = self._models[name], self._world.table(name, self._run.place)
        logic, last = self._logic_of(name), self._stored(name)[0]
        stays = last and last.model.strategy.keeps_rows and not self._run.full_refresh
        oldest = last.oldest_logic if stays and model.ignores_edits else logic
        self._tables[table] = relation
        made = Made(table, model, logic, oldest, self._world.now, relation.rows)
        if model.catches_up:
            made = replace(made, inputs=self._inputs(logic), is_complete=is_complete)
        self.made[self._key(name)] = made

    # What the promise allows

    def _allowed(self, name):
        model = self._models[name]
        if self._bypasses_the_run(name):
            return Allowed(refusal="it would read production's copy of a model that is built")
        try:
            logic = self._logic_of(name)
            query = self._world.seed if name == SEED else evaluate(logic, self._read)
        except Missing as missing:
            return Allowed(refusal=f"{missing} does not exist", may_fail=True)
        allowed = self._allowed_tables(name, logic, query)
        if model.catches_up:
            source = self._read(_driver(logic))
            allowed.catch_ups = [
                CatchUp(rows, query, model.strategy.keyed, source) for rows in allowed.tables
            ]
        reachable = allowed.tables + [catch_up.query for catch_up in allowed.catch_ups]
        if model.is_checked and any(map(offends, reachable)):
            allowed.may_fail = True
        allowed.refusal = allowed.refusal or self._doubt(name, logic)
        # What a parent keeps, or a seed holds, is known only once it is built. So the refusal can
        # come as a failure.
        above = self._ancestors(name).intersection(self._selected)
        if allowed.refusal and any(
            ancestor == SEED or self._models[ancestor].strategy.keeps_rows for ancestor in above
        ):
            allowed.may_fail = True
        stored = self._stored(name)[1]
        if model.strategy.keyed and any(repeats_an_id(rows) for rows in (query, stored or [])):
            allowed.may_fail = True
        return allowed

    def _doubt(self, name, logic):
        """Why a run may refuse that cannot know which rows are the right ones."""
        if any(map(self._reads_an_old_table, logic.above())):
            return "a view that is left out still reads the table that its parent had"
        made, table = self._stored(name)[0], self._world.table(name, self._run.place)
        has_moved = made and made.table != table and not (made.recorded and made.stamped)
        if has_moved and sum(table.startswith(earlier) for earlier in self._before) > 1:
            return "it has had several tables, and nothing says which was the last"
        return None

    def _reads_an_old_table(self, logic):
        made = self.made.get((self._place_read(logic.name), logic.name))
        if logic.kind != "view" or made is None or logic.name in self._selected:
            return False
        now = {ancestor.table for ancestor in logic.above()}
        then = [self._before.get(e.table) for e in made.logic.above() if e.table not in now]
        return any(relation and not relation.definition for relation in then)

    def _stored(self, name):
        """How the model's table was made, if anything says so, and its rows, if it is a table."""
        made = self.made.get(self._key(name))
        table = self._world.table(name, self._run.place)
        # Only production takes its rows along to a new table. A target leaves them where they are.
        is_left_behind = made and made.table != table and self._run.place != "production"
        if made and (is_left_behind or not (made.stamped or made.recorded)):
            made = None
        relation = self._before.get(made.table if made else table)
        if relation is None:
            return None, None
        return made, None if relation.definition else relation.rows

    def _allowed_tables(self, name, logic, query):
        model, run, now = self._models[name], self._run, self._world.now
        made, stored = self._stored(name)
        if stored is None:
            return Allowed([query])
        build = Build(stored, query, model.lookback, made.at if made else now, now)
        carried_on = model.strategy.carry_on(build) if model.strategy.keeps_rows else [query]

        if made is None:
            if not run.adopt:
                return Allowed(refusal="its table is not its own")
            if run.full_refresh and model.kind != "snapshot":
                return Allowed([query])
            # A snapshot's table has more columns than any other.
            return Allowed(carried_on, may_fail=model.strategy.keeps_rows)
        if made.model.kind == "snapshot":
            if model.kind == "snapshot":
                return Allowed(carried_on)
            return Allowed(refusal="its table holds a snapshot's versions")
        if run.full_refresh:
            return Allowed([query])
        if not made.model.strategy.keeps_rows:
            # A model that starts to keep rows may start with those that the same query made.
            may_stay = model.kind != "snapshot" and not differs(made.logic, logic)
            return Allowed([query, *carried_on] if may_stay else [query])

        if model.strategy.keeps_rows and made.rows != stored:
            # An edit by hand may be taken back.
            carried_on += model.strategy.carry_on(replace(build, stored=made.rows))
        same_kind = made.model.kind == model.kind
        if model.ignores_edits:
            return Allowed(carried_on)
        surely, possibly = self._at_stake(made, model, build)
        if same_kind and not differs(made.logic, logic):
            if not _changed_kind_above(made.logic, logic):
                return Allowed(carried_on)
            refusal = "a parent's strategy changed" if possibly else None
            return Allowed(carried_on + ([] if surely else [query]), refusal)
        refusal = f"{len(possibly)} rows exist only in its table" if possibly else None
        lost = surely - set(query) - made.model.strategy.replaces(build)
        return Allowed([] if lost else [query], refusal, rebuilds=True)

    def _at_stake(self, made, model, build):
        """The stored rows that the old logic no longer gives: surely, and possibly.

        The two differ where a table between the model and the sources is out of date.
        """
        lacking, stale, corrected = [], set(), set()
        for through_tables in (True, False):
            try:
                old = evaluate(
                    made.logic, lambda parent, t=through_tables: self._recompute(parent, t)
                )
            except Missing:
                old = []
            if made.model.kind == "daily" != model.kind:
                stale |= set(build.stored) - set(old)  # no partition is due under another strategy
            next_build = replace(build, query=old)
            lacking.append(set(build.stored) - set(old) - made.model.strategy.replaces(next_build))
            corrected |= _corrected(made, lacking[-1], old)
        surely = (lacking[0] & lacking[1]) - corrected
        if any(ancestor.is_lost for ancestor in made.logic.above()):
            return surely, set(build.stored)
        return surely, lacking[0] | lacking[1] | stale

    def _recompute(self, old, through_tables):
        """The rows that an input would have today, had nothing been edited."""
        if old.shape is None:
            return self._read(old)
        if old.kind != "view" and old.kind != "ephemeral":
            try:
                today = self._logic_read(old.name)
                is_stored = through_tables or STRATEGIES[old.kind].keeps_rows
                if is_stored and (old.kind == "snapshot" or not differs(old, today)):
                    return self._read(today)
            except Missing:
                pass
        return evaluate(old, lambda parent: self._recompute(parent, through_tables))

    # What a query reads

    def _place_read(self, name):
        return "production" if self._run.defers and name not in self._selected else self._run.place

    def _table_read(self, name):
        return self._world.table(name, self._place_read(name))

    def _logic_of(self, name, model=None, place=None):
        """The logic of a model's query, over its inputs as they stand."""
        if name == SEED:
            return Logic(SEED, table=self._world.table(SEED, place or self._run.place))
        model = model or self._models[name]
        inputs = [self._logic_read(read, place) for read in model.reads]
        return Logic(name, model.kind, SHAPES[model.shape], *inputs, step=self._world.step)

    def _logic_read(self, name, place=None):
        """The logic behind a name. A view that stands reads the tables of its own `place`."""
        if name == USER_VIEW:
            shape, read = self._world.user_view
            above = self._logic_read(read, "production")
            return Logic(name, "view", SHAPES[shape], above, step=self._world.step)
        if name not in self._models:
            return Logic(name, table=name if name.startswith("ext.") else f"shop.{name}")
        if self._models[name].kind == "ephemeral":
            return self._logic_of(name, place=place)
        where = place or self._place_read(name)
        table, made = self._world.table(name, where), self.made.get((where, name))
        if table not in self._tables:
            raise Missing(table)
        if made is None or made.table != table:
            return Logic(name, "unknown", table=table)
        if made.model.kind == "view":
            return self._logic_of(name, made.model, None if name in self._selected else where)
        is_lost = not made.recorded and name not in self._selected
        is_lost = is_lost and differs(made.oldest_logic, self._logic_in_files(name))
        return replace(made.oldest_logic, table=table, is_lost=is_lost)

    def _logic_in_files(self, name):
        if name == USER_VIEW:
            return self._logic_read(name)
        if name not in self._world.models:
            return Logic(name)
        model = self._models[name]
        inputs = map(self._logic_in_files, model.reads)
        return Logic(name, model.kind, SHAPES[model.shape], *inputs, step=self._world.step)

    def _read(self, logic):
        if logic.table is None:
            return evaluate(logic, self._read)
        if logic.table not in self._tables:
            raise Missing(logic.table)
        return self._tables[logic.table].rows


def _corrected(made, rows, query):
    """Those of the rows that a search for late rows may replace by their corrected versions."""
    # Without a key, a day is computed again only if its query has an aggregate.
    totals = any(logic.shape is SHAPES["lookup"] for logic in (made.logic, *made.logic.above()))
    if not (made.recorded and made.model.catches_up and (made.model.kind != "append" or totals)):
        return set()
    versions = {(row.id, row.ts) for row in query}
    return {row for row in rows if (row.id, row.ts) in versions}


def _changed_kind_above(old, new):
    """Whether a parent started or stopped keeping rows, which may count as an edit or not."""
    for then, now in ((old.a, new.a), (old.b, new.b)):
        if then and now:
            kinds = {then.kind, now.kind}
            if len(kinds) > 1 and kinds - {"table", "view", "ephemeral"}:
                return True
            if now.kind != "snapshot" and _changed_kind_above(then, now):
                return True
    return False


def _driver(logic):
    """The table that gives a query its ids and times."""
    return logic.a if logic.a.table else _driver(logic.a)


def _show(relation):
    if not relation or relation.rows is None:
        return "nothing"
    return " ".join(f"({r.id} {r.k} {r.v} {r.ts:%dT%H})" for r in relation.rows)
