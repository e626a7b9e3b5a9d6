"""Each file gives the right table, or a message that names the cause.

All the files are loaded by one command, which also shows that a failure stops no other seed.
"""

from datetime import date, datetime
from decimal import Decimal

import duckdb
import pytest

from tests.harness import Sandbox
from tests.strategies.seeds.support import write_seed

CLEAN = [(1, "Zoë", 1.5), (2, "x, y", None)]
SAME_AS_CLEAN = {
    "clean": 'id,name,price\n1,Zoë,1.5\n2,"x, y",\n',
    "excel": '\ufeff"id";name;price\r\n1;Zoë;1,5\r\n2;x, y;\r\n',
    "tabs": "id\tname\tprice\n1\tZoë\t1.5\n2\tx, y\t",
    "pipes": "id|name|price\n1|Zoë|1.5\n2|x, y|\n",
    "mixed_line_ends": 'id,name,price\r\n1,Zoë,1.5\n2,"x, y",\r',
    "blank_lines": '\n,,\nid,name,price\n\n1,Zoë,1.5\n,,\n2,"x, y",\n\n\n',
    "padded": ' id , name ,price\n 1 ,\u00a0Zoë\t, 1.5\n2, "x, y",""\n',
    "ctrl_z": 'id,name,price\r\n1,Zoë,1.5\r\n2,"x, y",\x1a',
    "ctrl_z_line": 'id,name,price\r\n1,Zoë,1.5\r\n2,"x, y",\r\n\x1a',
    "ctrl_z_after_quote": 'id,name,price\r\n1,Zoë,1.5\r\n2,"x, y",""\x1a',
    "title": 'Prices\nid,name,price\n1,Zoë,1.5\n2,"x, y",\n',
    "padded_title": 'Prices,,\nMay 2024,,\nid,name,price\n1,Zoë,1.5\n2,"x, y",\n',
    "title_with_comma": 'Prices, May\nid,name,price\n1,Zoë,1.5\n2,"x, y",\n',
    "title_with_another_delimiter": "Prices, May\nid;name;price\n1;Zoë;1,5\n2;x, y;\n",
    "notes": 'Prices\nBy:,"A\nB"\n,,\nid,name,price\n1,Zoë,1.5\n2,"x, y",\n',
    "sep_line": "\ufeffsep=;\r\nid;name;price\r\n1;Zoë;1,5\r\n2;x, y;\r\n",
    "line_of_spaces": '  \nid,name,price\n1,Zoë,1.5\n \t \n2,"x, y",\n  ',
    "all_quoted": '"id","name","price"\n"1","Zoë","1.5"\n"","",""\n"2",  "x, y" ,""\n',
    "unused_columns": 'id,name,price,,\n1,Zoë,1.5,,\n2,"x, y",,,\n',
}


def column(*values, delimiter=","):
    return f"v{delimiter}id\n" + "".join(f'"{value}"{delimiter}1\n' for value in values)


def typed(kind):
    return f'[column_types]\nv = "{kind}"'


MANY = [str(number) for number in range(30_000)]
NOON, DAY = datetime(2024, 1, 2, 12), date(2024, 1, 15)
COMMA, POINT = 'decimal_separator = ","', 'decimal_separator = "."'
# The file, its sidecar, and the values of its first column.
VALUES = {
    "booleans": (column("TRUE", "false", ""), "", [True, False, None]),
    "zeros": (column("007", "12"), "", ["007", "12"]),
    "late_zero": (column(*MANY, "01"), "", [*MANY, "01"]),
    "late_fraction": (column(*MANY, "0.5"), "", [*map(float, MANY), 0.5]),
    "telephones": (column("+4412", "+4413"), "", ["+4412", "+4413"]),
    "bigint": (column(2**63 - 1, -1), "", [2**63 - 1, -1]),
    "too_long": (column(2**63, 1), "", [str(2**63), "1"]),
    "long_and_fraction": (column(2**53 + 1, 0.5), "", [Decimal(f"{2**53 + 1}.0"), Decimal("0.5")]),
    "long_fraction": (column("0.123456789012345678"), "", [Decimal("0.123456789012345678")]),
    "longest_fraction": (column("0." + "1" * 40), "", ["0." + "1" * 40]),
    "floats": (column(0.1 + 0.2, 1e-5, "1.10", "1.5E3"), "", [0.1 + 0.2, 1e-5, 1.1, 1500.0]),
    "versions": (column("1.1", "1.10"), "", ["1.1", "1.10"]),
    "two_zeros": (column("0", "-0"), "", ["0", "-0"]),
    "underflow": (column("1e-400"), "", ["1e-400"]),
    "trailing_comma": (column("5,", delimiter=";"), "", ["5,"]),
    "code_with_an_e": (column(1204, 1205, "12E4"), "", ["1204", "1205", "12E4"]),
    "quoted_spaces": (column(" A", "A", "", "a ,\n \n b"), "", [" A", "A", "", "a ,\n \n b"]),
    "inner_spaces": ('v,id\n a  b ,1\n5" pipe,2\n" c",3\n', "", ["a  b", '5" pipe', " c"]),
    "empty_text_alone": ('v\n""\na\n', "", ["", "a"]),
    "told_null": (column(1, "n/a"), 'null_values = ["n/a"]', [1, None]),
    "words_and_a_number": (column("a", "b", 1), "", ["a", "b", "1"]),
    "both_marks": (column("1,234.5", "1,000"), "", [1234.5, 1000.0]),
    "title_above_words": ("Our words\n# from: A\nv,w\na,b\n", "", ["a"]),
    "overflow": (column("1e999"), "", ["1e999"]),
    "null_word": (column("NULL", "NA"), "", ["NULL", "NA"]),
    "dates": (column("2024-01-02", "2024-01-02T12:00"), "", [datetime(2024, 1, 2), NOON]),
    "offsets": (column("2024-01-02 14:00:00+02:00", "2024-01-02T12:00:00Z"), "", [NOON, NOON]),
    "no_such_day": (column("2024-02-30"), "", ["2024-02-30"]),
    "year_first": (column("2024-01-15", "2024/01/15", "2024/1/15", ""), "", [DAY] * 3 + [None]),
    "day_first": (column("15.01.2024", "1.2.2024"), "", [DAY, date(2024, 2, 1)]),
    "month_first": (column("1/15/2024", "01/02/2024"), "", [DAY, date(2024, 1, 2)]),
    "month_names": (column("15 Jan 2024", "January 15, 2024", "15-JAN-2024"), "", [DAY] * 3),
    "clock": (column("2024/01/02 12:00 PM", "2 Jan 2024, 12:00:00"), "", [NOON, NOON]),
    "short_offset": (column("2024-01-02T13:00+01:00"), "", [NOON]),
    "unread_offset": (column("2024-01-02 13:00:00 +0100"), "", ["2024-01-02 13:00:00 +0100"]),
    "offset_is_no_fraction": (column("2024/01/02 12:00:00-05"), "", ["2024/01/02 12:00:00-05"]),
    "a_date_among_words": (column("a", "b", "01/02/2024"), "", ["a", "b", "01/02/2024"]),
    "a_date_among_numbers": (column(1, 2, "2024-01-15"), "", ["1", "2", "2024-01-15"]),
    "a_date_and_a_word": (column("2024-01-15", "soon"), "", ["2024-01-15", "soon"]),
    "version_beside_told_dates": (column("1.2.10"), 'date_format = "%d/%m/%y"', ["1.2.10"]),
    "told_order": (column("02/01/2024 12:00"), 'date_format = "%d/%m/%Y"', [NOON]),
    "told_century": (column("15/01/24"), 'date_format = "%d/%m/%y"', [DAY]),
    "told_digits": (column(20240115), f'date_format = "%Y%m%d"\n{typed("DATE")}', [DAY]),
    "amounts": (column("$5", "$6"), "", ["$5", "$6"]),
    "line_break": ('v,id\r\n"a\r\n\r\n""b""",1\r\n', "", ['a\n\n"b"']),
    "hash": ("v,id\n#1,1\n'a,2\nb',3\n", "", ["#1", "'a", "b'"]),
    "ctrl_z_inside": ("v\nJos\x1a\n\x1a\n\x1a12\n", "", ["Jos\x1a", "\x1a", "\x1a12"]),
    "one_column": ("v\na\n\nv\n", "", ["a", "v"]),
    "one_column_of_lists": ("v\na;b\n", 'delimiter = ","', ["a;b"]),
    "header_only": ("v,id\n", "", []),
    "wide": (",".join(f"c{n}" for n in range(40)) + "\n" + "7," * 39 + "7\n", "", [7]),
    "our_own_names": ("n,rowid,c0\n3,3,3\n1,1,1\n2,2,2\n", "", [3, 1, 2]),
    "years": ("v,2023,2024\na,1,2\n", "", ["a"]),
    "comma_in_a_name": ("v;price, EUR\na;1\n", "", ["a"]),
    "grouped": (column("1.234,5", "2", delimiter=";"), "", [1234.5, 2.0]),
    "told_comma": (column("1,234"), COMMA, [1.234]),
    "told_point": (column("1,234"), POINT, [1234]),
    "addresses": (column("192.168.100.200"), "", ["192.168.100.200"]),
    "as_text": (column("1,234", "5"), typed("STRING"), ["1,234", "5"]),
    "as_integer": (column("007", "2.0"), typed("INTEGER"), [7, 2]),
    "as_decimal": (column("1,50", delimiter=";"), typed("DECIMAL(5, 1)"), [Decimal("1.5")]),
    "as_date": (column("2024-01-02"), typed("DATE"), [date(2024, 1, 2)]),
}
# The file, its sidecar, and what the message must say.
REFUSED = {
    "long_row": ("a,b\n" + "1,2\n" * 30_000 + "3,4,5\n", "", "csv:30002: this row has more fields"),
    "short_row": ("a,b\n1,2\n3\n", "", "csv:3: this row has fewer fields"),
    "after_a_gap": ("a,b\n1,2,,5\n", "", "csv:2: this row has more fields"),
    "title_or_header": ("tags\nred;blue\ngreen;pink\n", "", "put a blank line below it"),
    "unquoted_commas": ("full name\nSmith, John\nDoe, Jane\n", "", "csv:2: this row has more"),
    "column_added_midway": ("a,b\nx,y\nq,r,s\nt,u,1\n", "", "csv:3: this row has more"),
    "open_header": ('"a,b\n1,2\n', "", "the header has a quote that is not closed"),
    "stray": ('v,w\n1,"a\nb"\n\nn/a,c\n', "", "csv:5: column 'v': 'n/a' is not a number"),
    "stray_alone": ("v\n\n1\n\n-\n", "", "csv:5: column 'v': '-' is not a number"),
    "trailing_minus": (column(1, 2, "3-"), "", "'3-' is not a number"),
    "spaced_thousands": (column(5, "1 234"), "", "'1 234' is not a number"),
    "half_a_format": (column(1), 'date_format = "%d/%m"', "a day, a month and a year"),
    "totals": ("v,w\n1,1\n2,2\nTotal,3\n", "", "list it under `null_values`"),
    "stray_boolean": (column("true", "false", "maybe"), "", "'maybe' is not true or false"),
    "stray_date": (column("2024-02-28", "2024-02-30"), "", "'2024-02-30' is not a real date"),
    "either_order": (column("01/02/2024"), "", 'set `date_format` to "%d/%m/%Y" or "%m/%d/%Y"'),
    "both_orders": (column("15/01/2024", "01/15/2024"), "", "the day or the month first"),
    "any_century": (column("15/01/24"), "", "any century"),
    "some_offsets": (column("2024-01-02 12:00:00Z", "2024-01-02 12:00"), "", "has no offset"),
    "no_header": ("1,a\n2,b\n", "", "'1', which looks like a value"),
    "two_headers": ("a,b\n1,2\na,b\n", "", "header is repeated"),
    "same_name": ("id,ID\n1,2\n", "", "'ID' twice"),
    "no_name": ("a,,c\n1,2,3\n", "", "column 2 has values but no name"),
    "open_quote": ('a,b\n1,"x\n2,y\n', "", "csv:2: a quoted value is not closed"),
    "empty": ("\n", "", "the file is empty"),
    "latin1": ("a\nb\nZoë\n".encode("latin-1"), "", "csv:3: the file is not UTF-8"),
    "utf16": ("a,b\n1,2\n".encode("utf-16-le"), "", "not UTF-8"),
    "two_delimiters": ("a;b, c\n1;2,5\n", "", "set `delimiter`"),
    "thousands": (
        column("5", "1,234"),
        "",
        "csv:3: column 'v': '1,234' could have a decimal comma",
    ),
    "dotted_thousands": (column("1.234", delimiter=";"), "", "set `decimal_separator`"),
    "rounded": (column("1.5"), typed("INTEGER"), "'1.5' does not fit INTEGER"),
    "rounded_exponent": (column("1e-1"), typed("INTEGER"), "'1e-1' does not fit INTEGER"),
    "rounded_decimal": (column("1.25"), typed("DECIMAL(5, 1)"), "'1.25' does not fit"),
    "other_mark": (column("1.5"), f"{COMMA}\n{typed('DOUBLE')}", "does not fit DOUBLE"),
    "short_year": (column("01/02/03"), typed("DATE"), "set `date_format`"),
    "lost_time": (column("2024-01-02 12:00:00"), typed("DATE"), "does not fit DATE"),
    "no_such_type": (column("1"), typed("INTGER"), "'INTGER' is not a type"),
    "no_such_column": ("price\n1\n", '[column_types]\nprize = "INT"', "did you mean 'price'"),
    "no_such_key": ("a\n1\n", "prehook = []", "did you mean 'pre_hook'"),
    "other_strategy": ("a\n1\n", 'strategy = "append"', "drop_and_recreate"),
    "other_catalog": ("a\n1\n", '[target]\ncatalog = "x"', "only 'shop' can be written"),
    "commit_in_hook": ("a\n1\n", 'pre_hook = ["SELECT 1; commit"]', "ends a transaction"),
    "bad name": ("a\n1\n", "", "set `name` in bad name.toml"),
}


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    """Each seed's entry in the report, and a connection to the tables."""
    project = Sandbox(tmp_path_factory.mktemp("reading") / "shop [1]")
    for name, content in SAME_AS_CLEAN.items():
        write_seed(project, content, file=f"{name}.csv")
    for name, (content, sidecar, _) in (VALUES | REFUSED).items():
        write_seed(project, content, sidecar, file=f"{name}.csv")
    answer = project.command("seed")
    assert answer.code == 1
    with duckdb.connect(project.database) as connection:
        yield {table["name"]: table for table in answer.json["tables"]}, connection


@pytest.mark.parametrize("name", SAME_AS_CLEAN)
def test_a_file_as_a_spreadsheet_saves_it_loads_like_a_clean_one(loaded, name):
    report, connection = loaded
    assert report[name].get("error") is None
    table = connection.sql(f"FROM seeds.{name}")
    assert table.columns == ["id", "name", "price"]
    assert table.fetchall() == CLEAN


@pytest.mark.parametrize("name", VALUES)
def test_values_keep_their_meaning_and_order(loaded, name):
    report, connection = loaded
    assert report[name].get("error") is None
    values = [row[0] for row in connection.sql(f"FROM seeds.{name}").fetchall()]
    assert list(map(repr, values)) == list(map(repr, VALUES[name][2]))


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_read_for_sure_is_refused_with_its_cause(loaded, name):
    report, connection = loaded
    assert REFUSED[name][2] in report[name].get("error", "")
    assert not connection.execute("FROM duckdb_tables() WHERE table_name = ?", [name]).fetchall()


@pytest.mark.parametrize(
    ("name", "warning"),
    [
        ("versions", "'1.10' on line 3"),
        ("amounts", "'$5' on line 2"),
        ("no_such_day", "neither a plain number nor a date"),
        ("a_date_and_a_word", "'soon' on line 3"),
        ("a_date_among_numbers", "'2024-01-15' on line 4"),
        ("unread_offset", "on line 2"),
        ("notes", "the header is on line 5"),
    ],
)
def test_a_surprise_draws_a_warning(loaded, name, warning):
    [text] = loaded[0][name]["warnings"]
    assert warning in text


@pytest.mark.parametrize("name", ["clean", "excel", "zeros", "late_zero", "too_long"])
def test_an_ordinary_file_draws_none(loaded, name):
    assert "warnings" not in loaded[0][name]
