"""Dagster renders descriptions as Markdown. What users wrote must come out as they wrote it."""

import re

# An underscore inside a word is no markup, and stays readable where nothing is rendered.
_MARKUP = re.compile(r"[\\`*\[\]<>#|~&]|(?<![^\W_])_|_(?![^\W_])|^[ \t]*[-+=]", re.MULTILINE)


def as_text(text: str) -> str:
    return _MARKUP.sub(lambda match: f"{match[0][:-1]}\\{match[0][-1]}", text)


def as_code(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
