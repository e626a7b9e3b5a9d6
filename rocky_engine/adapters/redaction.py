"""Takes the values out of a warehouse's errors, which can quote any row that a statement read.

No format says where a value ends, so only the words that are known to be none are kept.
"""

import re

from rocky_engine.adapters.adapter import Adapter
from rocky_engine.errors import HIDDEN, FailureKind, WarehouseError

_WITHOUT_ROWS = (
    FailureKind.CONNECTION_FAILED,
    FailureKind.AUTH_FAILED,
    FailureKind.NOT_FOUND,
    FailureKind.QUOTA_EXCEEDED,
)
# How the errors start that are about a statement or the machine, and not about a row.
_ABOUT_THE_STATEMENT = re.compile(
    r"(Binder|Parser|Catalog|Dependency|Permission|IO|Out of Memory|INTERRUPT) Error"
    r"|Column '[^']*' (cannot be resolved|is ambiguous)|mismatched input|Unexpected parameters"
    r"|(\d+ \(\w+\): )?([\w-]+: )?SQL (compilation|access control) error"
    r"|\[(UNRESOLVED_|PARSE_SYNTAX|AMBIGUOUS_|DATATYPE_MISMATCH|INSUFFICIENT_PERM)"
    r"|(\d+ )?(Unrecognized name|Syntax error|No matching signature|Access Denied)"
)
_NOT_PUBLISHED = "the build was not published, because it fails"  # and the names of checks
_NOTE = "(values are hidden: they may be classified)"
_CODE = re.compile(r"(\[[A-Z_.]+\]|[A-Z]+(_[A-Z]+)+:|\d{6} \(\w{5}\):)?")
_QUOTED = re.compile(r"""(?<!\w)'.*?'(?![\w'])|".*?"(?![\w"])""", re.DOTALL)
_LITERAL = re.compile(r"'(?:[^'\\]|\\.)*'", re.DOTALL)
_TOKEN = re.compile(r"[^\s,;:()]+")
_RUN = re.compile(rf"{re.escape(HIDDEN)}(?:[\s,;:()]*{re.escape(HIDDEN)})+")
_TYPE = re.compile(
    r"U?(INT(8|16|32|64|128)|(TINY|SMALL|BIG|HUGE)INT)|INTEGER|BOOL(EAN)?|DOUBLE|FLOAT(64)?|DECIMAL"
    r"|VARCHAR|UUID|JSON|BLOB|ENUM|STRUCT|MAP|LIST"
)
_WORDS = frozenset(
    """
    a aborted access according addition allowed an and are as at bad be because by can can't cannot
    cast casting character check column commit conflict constraint conversion convert could csv
    current data date denied destination division does duplicate empty error exceeded expected
    expression failed field file for format from function has implemented in index input insert
    interval into invalid is it json key limit line malformed match memory mismatch more multiple
    multiplication must negative no not null number numeric of on one only or out overflow parse
    permission primary privileges query range read recognized returned rollback row rows scalar
    source specifier statement string subquery subtraction supported table target than the time
    timeout timestamp to too transaction transactioncontext type unable unexpected unique unknown
    used valid value values violates was when with zero zone
    """.split()  # noqa: SIM905
)


def redacted(error: WarehouseError, sql: str, adapter: Adapter | None) -> WarehouseError:
    """The error of a statement, fit to be printed and stored. Most projects get it as it is."""
    if error.kind in _WITHOUT_ROWS or _ABOUT_THE_STATEMENT.match(error.message):
        return error
    if adapter is None or not adapter.hides_values():
        return error
    safe = WarehouseError(without_values(error.message, sql), error.kind, hint=error.hint)
    safe.unredacted, safe.at = error.message, error.at
    return safe


def redacted_record(message: str) -> str:
    """Return the text of a stored error without the values that it may quote."""
    is_harmless = _ABOUT_THE_STATEMENT.match(message) or message.startswith(_NOT_PUBLISHED)
    return message if is_harmless or _NOTE in message else without_values(message, "")


def without_values(message: str, sql: str) -> str:
    """Return the message with only the usual words of errors, and the statement's names.

    >>> without_values("Could not convert string 'ada@example.com' to INT32: mail", "SELECT mail")
    'Could not convert string *** to INT32: mail (values are hidden: they may be classified)'
    """
    # The engine writes values that it has read into its statements, as literals.
    known = _WORDS.union(re.findall(r"[^\W\d]\w*", _LITERAL.sub(" ", sql).lower()))

    def kept(token: re.Match[str]) -> str:
        word = token[0].removesuffix(".")
        return token[0] if word.lower() in known or _TYPE.fullmatch(word) else HIDDEN

    start = _CODE.match(message)
    code = start[0] if start else ""
    rest = _QUOTED.sub(HIDDEN, message.removeprefix(code))
    text = code + _RUN.sub(HIDDEN, _TOKEN.sub(kept, rest))
    return text if text == message else f"{text} {_NOTE}"
