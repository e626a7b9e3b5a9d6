"""Hashes of SQL that ignore cosmetic edits. Equal hashes mean equal results and column names.

They are stored, as parts of keys. A field that is empty is left out, so the tree can gain one
without a change to any key.
"""

from collections.abc import Collection, Iterator

from rocky_engine.hashing import digest
from rocky_engine.sql.names import fold
from rocky_engine.sql.tokens import Token
from rocky_engine.sql.tree import LAYOUT, Column, Constant, Item, Node, Table, Tree


def tree_shape(tree: Tree, tables: Collection[Table]) -> str:
    """Hash a query without the qualifiers of `tables`, which differ from place to place."""
    if tree.spelling:
        return digest(list(_words(tree, tables)))
    stored, session_words = set(tables), tree.vocabulary.session_words

    def normal(node: Node, is_spelled: bool) -> object:
        # An expression without an alias gives its spelling to the column, letter case and all.
        is_spelled = is_spelled or (type(node) is Item and not node.alias)
        fields: dict[str, object] = {"": type(node).__name__}
        for key, value in vars(node).items():
            if not value or key in LAYOUT:
                continue
            if isinstance(value, Node):
                value = normal(value, is_spelled)
            elif type(value) is tuple and isinstance(value[0], Node):
                value = [normal(child, is_spelled) for child in value]
            fields[key] = value
        if type(node) is Table and node in stored:
            fields["parts"] = node.parts[-1] if is_spelled else fold(node.parts[-1])
        elif is_spelled:
            pass
        elif type(node) is Constant and node.kind == "word":
            fields["text"] = fold(node.text)
        elif type(node) is Column and len(node.parts) == 1 and node.name in session_words:
            fields["parts"] = [node.name]
        return fields

    return digest(normal(tree.root, False))


def _words(tree: Tree, tables: Collection[Table]) -> Iterator[str]:
    """sqlglot gives one tree to texts that differ in result, so their tokens are hashed."""
    named_at = {table.span.start: (table, table.span.end) for table in tables if table.span}
    resume_at = 0
    for token, word in zip(tree.tokens, tree.spelling, strict=True):
        if token.start in named_at:
            table, resume_at = named_at[token.start]
            yield f"table {fold(table.parts[-1])}"
        if token.start >= resume_at:
            yield word


def token_shape(tokens: list[Token]) -> str:
    """A coarser hash, for text that parses only once its variables have values."""
    tokens = [token for token in tokens if token.text != ";" and token.kind != "comment"]
    words = []
    for index, token in enumerate(tokens):
        is_alias = index > 0 and tokens[index - 1].is_word("AS")
        is_call = index + 1 < len(tokens) and tokens[index + 1].text == "("
        caseless = (token.kind == "keyword" and not is_alias) or is_call
        words.append(fold(token.text) if caseless and token.kind != "string_const" else token.text)
    return digest(words)
