"""Markdown for a pull request, in which nothing that a user wrote can become markup.

Such text goes into code spans. Escaping would not do: a host still turns @name into a mention,
#1 into a link and :word: into a picture.
"""

import re
from collections.abc import Iterable, Sequence

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


class Verbatim(str):
    """A name, a value or a message that is not our own wording."""


def span(value: object) -> str:
    if not isinstance(value, Verbatim):
        return f"{value:,}" if isinstance(value, int) else "" if value is None else str(value)
    text = _CONTROL.sub(lambda match: repr(match[0])[1:-1], value) or " "
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    # A renderer takes one space off each end, which keeps a backtick apart from the fence.
    pad = " " if text.strip(" ") and (text[0] in "` " or text[-1] in "` ") else ""
    return f"{fence}{pad}{text}{pad}{fence}"


def line(parts: Iterable[object]) -> str:
    return "".join(map(span, parts))


def table(headers: Sequence[object], rows: Sequence[Sequence[object]]) -> str:
    rule = [
        "---:" if all(isinstance(row[index], int | None) for row in rows) else "---"
        for index in range(len(headers))
    ]
    return "\n".join(
        "| " + " | ".join(span(cell).replace("|", "\\|") for cell in row) + " |"
        for row in (headers, rule, *rows)
    )
