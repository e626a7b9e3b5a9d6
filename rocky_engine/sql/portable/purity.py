"""Finds the constructs whose result can differ between two runs over the same rows."""

from collections.abc import Iterator

from sqlglot import TokenType, exp

from rocky_engine.errors import SqlError
from rocky_engine.sql import impurities
from rocky_engine.sql.names import fold
from rocky_engine.sql.portable.text import TokenizedText
from rocky_engine.sql.portable.vocabulary import SYNTAX, Vocabulary
from rocky_engine.sql.query import Call, Finding, Hazard


def calls(text: TokenizedText, tree: exp.Expr, vocabulary: Vocabulary) -> Iterator[Call]:
    """From the tokens: the tree renames some functions, and makes up others."""
    aliases = {text.index(each.this) for each in tree.find_all(exp.TableAlias) if each.this}
    for index, (token, after) in enumerate(zip(text.tokens, text.tokens[1:], strict=False)):
        if after.text != "(" or token.kind not in ("identifier", "keyword") or index in aliases:
            continue
        name, line = fold(token.text).split()[-1], text.line_of(index)
        owner = _qualifier(text, index)
        if name in SYNTAX and not owner:
            continue
        finding = None
        if owner not in (None, "safe"):
            construct = f"{owner}.{name}() is a function of the user's, which may read tables"
            finding = Finding(Hazard.OPAQUE, construct, "write its body into the model", line)
        elif not vocabulary.lists(name) and name not in SYNTAX:
            finding = Finding(Hazard.IMPURE, *impurities.unlisted(name), line)
        elif name in vocabulary.ordered_aggregates and not _is_ordered(text, index + 1):
            finding = Finding(Hazard.IMPURE, *impurities.unordered_aggregate(name), line)
        yield Call(name, 0, line, finding)


def findings(text: TokenizedText, tree: exp.Expr, vocabulary: Vocabulary) -> Iterator[Finding]:
    for index, token in enumerate(text.tokens):
        word, is_qualified = fold(token.text), _qualifier(text, index) is not None
        if word in vocabulary.session_words and not is_qualified:
            yield Finding(Hazard.IMPURE, *impurities.session_word(word), text.line_of(index))
        elif word == "nextval" and is_qualified:
            yield Finding(Hazard.IMPURE, *impurities.unlisted(word), text.line_of(index))
    for node in tree.walk():
        if impurity := _impurity(text, node, vocabulary):
            yield Finding(Hazard.IMPURE, *impurity, text.line(node))
        if isinstance(node, exp.Parameter | exp.SessionParameter):
            yield Finding(Hazard.OPAQUE, "a session variable", "use @var(name)", text.line(node))
        if isinstance(node, exp.Placeholder):
            raise SqlError(
                "the query has a prepared-statement parameter", hint="use @var(name) instead"
            )


def _impurity(
    text: TokenizedText, node: exp.Expr, vocabulary: Vocabulary
) -> impurities.Impurity | None:
    match node:
        case exp.TableSample():
            return impurities.SAMPLING
        case exp.Column() if fold(node.parts[0].name if node.parts else "").startswith(
            ("$", "_metadata", "metadata$")
        ) or node.name.startswith("$"):
            return impurities.storage_column(node.name)
        case exp.Window() if node.arg_key != "windows":
            return _of_window(text, node, vocabulary)
        case exp.Query() if not node.args.get("order"):
            distinct = node.args.get("distinct")
            if node.args.get("limit") or node.args.get("offset"):
                return impurities.unordered("LIMIT")
            if isinstance(distinct, exp.Distinct) and distinct.args.get("on"):
                return impurities.unordered("DISTINCT ON")
        case exp.AggFunc() if node.find(exp.Limit) and not node.find(exp.Order):
            return impurities.unordered("LIMIT")
    return None


def _of_window(
    text: TokenizedText, window: exp.Window, vocabulary: Vocabulary
) -> impurities.Impurity | None:
    select = window.parent_select
    named = {fold(each.name): each for each in (select and select.args.get("windows")) or ()}
    chain = [window]
    while base := named.pop(fold(chain[-1].text("alias")), None):
        chain.append(base)
    if any(each.args.get("order") for each in chain):
        return None
    function = window.this.find(exp.Func)
    index = function and text.index(function)
    name = "a function" if index is None else fold(text.tokens[index].text)
    specs = (spec for each in chain if (spec := each.args.get("spec")))
    has_rows_frame = any(fold(spec.text("kind")) == "rows" for spec in specs)
    if has_rows_frame or name not in vocabulary.aggregates:
        return impurities.unordered_window(name, has_rows_frame)
    return None


def _qualifier(text: TokenizedText, index: int) -> str | None:
    is_dotted = index > 1 and text.tokens[index - 1].text == "."
    return fold(text.raw[index - 2].text) if is_dotted else None


def _is_ordered(text: TokenizedText, bracket: int) -> bool:
    """Whether the call has an ORDER BY, or a window, which is judged by itself."""
    depth = 0
    for index in range(bracket, len(text.tokens)):
        depth += {"(": 1, ")": -1}.get(text.tokens[index].text, 0)
        if depth == 1 and text.raw[index].token_type is TokenType.ORDER_BY:
            return True
        if depth == 0:
            return any(each.is_word("WITHIN", "OVER") for each in text.tokens[index + 1 :][:1])
    return False
