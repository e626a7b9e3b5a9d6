"""The checks that a model may carry, and when each fails, written without the engine."""

from dataclasses import dataclass

import duckdb


@dataclass(frozen=True)
class Check:
    settings: str
    offenders: str  # a query over the table {t}

    @property
    def sidecar(self):
        return f'\n[[tests]]\nseverity = "error"\n{self.settings}\n'

    def passes(self, db, table):
        try:
            return not db.execute(self.offenders.format(t=table)).fetchall()
        except duckdb.Error:
            return False


CHECKS = {
    "filled": Check('type = "not_null"\ncolumn = "v"', "FROM {t} WHERE v IS NULL"),
    # Sources start with four rows, so inserts alone make this fail and then pass.
    "not_five": Check(
        'type = "aggregate"\nop = "count"\ncmp = "ne"\nvalue = 5',
        "SELECT count(*) FROM {t} HAVING count(*) = 5",
    ),
    # It reads another table, so its result can change while the model skips.
    "known": Check(
        'type = "relationships"\ncolumn = "id"\nto_table = "raw.b"\nto_column = "id"',
        "FROM {t} WHERE id NOT IN (SELECT id FROM raw.b)",
    ),
}
