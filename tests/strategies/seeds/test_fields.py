"""Whatever text a field holds, it arrives as written, with or without blanks around it."""

import duckdb
from hypothesis import given
from hypothesis import strategies as st

from rocky_engine.adapters.duckdb.session import DuckDBSession
from rocky_engine.loaders.rocky.seeds import SeedSidecar
from rocky_engine.model.seed import Seed
from rocky_engine.sql.names import TableName
from rocky_engine.strategies.seeds.sheet import staged_sheet

BLANKS = st.text(" \u00a0", max_size=2)
QUOTED = st.text('a ,;"\t\n\u00a0', max_size=5).map(lambda v: ('"' + v.replace('"', '""') + '"', v))
BARE = st.sampled_from(["", "a", "a  b", '5"', "à", "a\u00a0b"]).map(lambda v: (v, v or None))
FIELD = st.tuples(BLANKS, QUOTED | BARE, BLANKS)


@given(st.sampled_from(",;\t|"), st.lists(st.tuples(FIELD, FIELD), max_size=4))
def test_a_field_keeps_its_text(tmp_path_factory, delimiter, rows):
    lines = [delimiter.join(left + text + right for left, (text, _), right in row) for row in rows]
    path = tmp_path_factory.mktemp("fields") / "s.csv"
    path.write_text("\n".join([f"v{delimiter}w", *lines]), encoding="utf-8")
    seed = Seed("s", path, "s.csv", TableName("a", "b", "s"), SeedSidecar(), "s.toml", path.parent)
    values = [tuple(value for _, (_, value), _ in row) for row in rows]
    with duckdb.cursor() as connection:
        session = DuckDBSession(connection)
        with staged_sheet(session, seed, path, print) as sheet:
            assert session.execute(f"FROM {sheet.table}") == list(filter(any, values))
