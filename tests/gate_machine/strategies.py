"""Each strategy's sidecar, and what it should do, written without the engine.

To cover another strategy, add a class here and an entry in `STRATEGIES`.
"""

from dataclasses import replace

from tests import harness


class Rejected(Exception):
    """The strategy must fail this build."""


def kind_of(db, table):
    """'TABLE', 'VIEW', or None if there is no such relation."""
    found = db.execute(
        "SELECT table_type FROM information_schema.tables "
        "WHERE table_schema || '.' || table_name = ?",
        [table],
    ).fetchone()
    return found and found[0].split()[-1]


def columns_of(db, table):
    return [row[:2] for row in db.execute(f"DESCRIBE {table}").fetchall()]


def _create(db, kind, table, query):
    if old := kind_of(db, table):
        db.execute(f"DROP {old} {table}")
    db.execute(f"CREATE {kind} {table} AS {query}")


class FullRefresh:
    sidecar = ""
    stored = True  # it has a relation of its own
    transparent = False  # its readers run its query

    def adapt(self, sql):
        """The shape as a model of this strategy must write it."""
        return sql

    def build(self, db, table, query, full_refresh):
        _create(db, "TABLE", table, query)


class View(FullRefresh):
    sidecar = harness.VIEW
    transparent = True

    def build(self, db, table, query, full_refresh):
        _create(db, "VIEW", table, query)


class Ephemeral(FullRefresh):
    sidecar = harness.EPHEMERAL
    stored = False
    transparent = True


class Append(FullRefresh):
    """Adds the query's rows that are later than the table's latest."""

    sidecar = '[strategy]\ntype = "incremental"\ntimestamp_column = "ts"\n'

    def adapt(self, sql):
        if sql.filterable:
            return sql
        text = f"SELECT * FROM ({sql.text}) q WHERE @incremental_filter"
        return replace(sql, text=text, plain=False)

    def build(self, db, table, query, full_refresh):
        keeps = not full_refresh and kind_of(db, table) == "TABLE"
        latest = db.execute(f"SELECT max(ts) FROM {table}").fetchone()[0] if keeps else None
        if latest is None:
            _create(db, "TABLE", table, query)
            self.check(db, table)
            return
        _create(db, "TABLE", "raw.batch", f"FROM ({query}) WHERE ts > TIMESTAMP '{latest}'")
        if sorted(columns_of(db, "raw.batch")) != sorted(columns_of(db, table)):
            raise Rejected("the columns differ")
        self.check(db, "raw.batch")
        self.make_room(db, table)
        db.execute(f"INSERT INTO {table} BY NAME FROM raw.batch")

    def check(self, db, rows):
        pass

    def make_room(self, db, table):
        pass


class Upsert(Append):
    """A later row replaces the one with its id."""

    sidecar = Append.sidecar + 'unique_key = "id"\n'

    def check(self, db, rows):
        ids = db.execute(f"SELECT id FROM {rows}").fetchall()
        if len(ids) != len(set(ids)):
            raise Rejected("an id repeats")

    def make_room(self, db, table):
        db.execute(f"DELETE FROM {table} WHERE id IN (SELECT id FROM raw.batch)")


STRATEGIES = {
    "table": FullRefresh(),
    "view": View(),
    "ephemeral": Ephemeral(),
    "append": Append(),
    "upsert": Upsert(),
}
