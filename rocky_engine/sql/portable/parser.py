"""From text to a tree, through sqlglot."""

from sqlglot import Dialect, exp
from sqlglot.errors import ParseError

from rocky_engine.errors import SqlError
from rocky_engine.sql.analysis import only_statement, refuse_nul
from rocky_engine.sql.nesting import refuse_deep, refuse_deep_start, too_deep
from rocky_engine.sql.parser import allow_deep_trees, not_a_query, refuse_curly_quotes
from rocky_engine.sql.portable.lowering import lower
from rocky_engine.sql.portable.text import TokenizedText
from rocky_engine.sql.tokens import line_at
from rocky_engine.sql.tree import Tree
from rocky_engine.sql.vocabulary import Vocabulary

# sqlglot's compiled parser, where it is installed, would overflow the process's stack.
MAX_NESTING = 200
# Each ARRAY[ inside another doubles the time that sqlglot takes.
MAX_ARRAY_NESTING = 10
_ARRAY_NESTS = {"[": 1, "]": -1}


def parse(sql: str, dialect: str, vocabulary: Vocabulary) -> Tree:
    refuse_nul(sql)
    refuse_deep_start(sql, lambda start: TokenizedText(start, dialect).tokens, MAX_NESTING)
    end = only_statement(sql, TokenizedText(sql, dialect).tokens)[-1].end
    text = TokenizedText(sql.encode()[:end].decode(), dialect)
    refuse_curly_quotes(sql, text.tokens)
    refuse_deep(text.tokens, MAX_NESTING)
    refuse_deep(text.tokens, MAX_ARRAY_NESTING, _ARRAY_NESTS)
    allow_deep_trees()
    try:
        return lower(text, _parse(text, dialect), vocabulary)
    except RecursionError:
        raise too_deep() from None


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
        raise not_a_query(line_at(text.sql, text.tokens[0].start))
    return tree
