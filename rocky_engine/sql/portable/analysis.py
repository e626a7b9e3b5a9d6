"""From text to a `Query`."""

from collections.abc import Iterator

from sqlglot import Dialect, exp
from sqlglot.errors import ParseError

from rocky_engine.errors import SqlError
from rocky_engine.hashing import digest
from rocky_engine.sql.analysis import only_statement, refuse_nul
from rocky_engine.sql.names import fold
from rocky_engine.sql.nesting import refuse_deep, refuse_deep_start, too_deep
from rocky_engine.sql.parser import allow_deep_trees, not_a_query, refuse_curly_quotes
from rocky_engine.sql.portable import purity
from rocky_engine.sql.portable.text import TokenizedText
from rocky_engine.sql.portable.vocabulary import Vocabulary
from rocky_engine.sql.portable.walker import SqlglotWalker
from rocky_engine.sql.query import Query, TableRef
from rocky_engine.sql.scope import settled

# sqlglot's compiled parser, where it is installed, would overflow the process's stack.
MAX_NESTING = 200
# Each ARRAY[ inside another doubles the time that sqlglot takes.
MAX_ARRAY_NESTING = 10
_ARRAY_NESTS = {"[": 1, "]": -1}


def analyze(sql: str, dialect: str, vocabulary: Vocabulary) -> Query:
    refuse_nul(sql)
    refuse_deep_start(sql, lambda start: TokenizedText(start, dialect).tokens, MAX_NESTING)
    end = only_statement(sql, TokenizedText(sql, dialect).tokens)[-1].end
    text = TokenizedText(sql.encode()[:end].decode(), dialect)
    refuse_curly_quotes(sql, text.tokens)
    refuse_deep(text.tokens, MAX_NESTING)
    refuse_deep(text.tokens, MAX_ARRAY_NESTING, _ARRAY_NESTS)
    allow_deep_trees()
    try:
        tree = _parse(text, dialect)
        walker = SqlglotWalker(text, vocabulary, dialect)
        outputs = walker.read(tree)
    except RecursionError:
        raise too_deep() from None
    tables = walker.tables()
    return Query(
        text=text.sql,
        shape=digest(list(_words(text, tree, tables))),
        tables=tables,
        files=(),
        calls=tuple(dict.fromkeys(purity.calls(text, tree, vocabulary))),
        findings=tuple(dict.fromkeys([*walker.findings, *purity.findings(text, tree, vocabulary)])),
        outputs=settled(outputs),
        loose_names=None,
        pivoted=walker.pivoted,
    )


def _parse(text: TokenizedText, dialect: str) -> exp.Expr:
    try:
        [tree] = Dialect.get_or_raise(dialect).parser().parse(text.raw, text.sql)
    except ParseError as error:
        first = error.errors[0] if error.errors else {}
        near = f" at {first['highlight']!r}" if first.get("highlight") else ""
        raise SqlError(
            f"syntax error{near}",
            hint=f"correct the SQL; sqlglot cannot parse it as {dialect}",
            line=first.get("line"),
        ) from None
    if not isinstance(tree, exp.Query | exp.Values) or tree.find(exp.DML, exp.Into):
        raise not_a_query(text.line_of(0))
    return tree


def _words(text: TokenizedText, tree: exp.Expr, tables: tuple[TableRef, ...]) -> Iterator[str]:
    """The text without layout or the qualifiers of tables. In doubt, letter case counts."""
    names = {text.index(each) for each in tree.find_all(exp.Identifier)}
    named_at = {table.span.start: table for table in tables}
    tokens, resume_at = text.tokens, 0
    for index, token in enumerate(tokens):
        if table := named_at.get(token.start):
            resume_at = table.span.end
            yield f"table {fold(table.parts[-1])}"
        if token.start < resume_at:
            continue
        is_call = index + 1 < len(tokens) and tokens[index + 1].text == "("
        is_word = token.kind == "keyword" or (token.kind == "identifier" and is_call)
        is_path = index > 0 and tokens[index - 1].text in (".", ":")
        caseless = is_word and index not in names and not is_path
        yield " ".join(fold(token.text).split()) if caseless else token.text
