"""The fenced blocks of the manual."""

import re

import pytest

from tests.test_docs import PAGES, ROOT

_NAMES = {ROOT / "docs" / "README.md": "index"}
_TEXTS = {_NAMES.get(page, page.stem): page.read_text("utf-8") for page in PAGES}
_FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def languages():
    return {language for text in _TEXTS.values() for language, _ in _FENCE.findall(text)}


def all_blocks(page):
    """Return the language and the text of each block, from the top of the page."""
    return _FENCE.findall(_TEXTS[page])


def blocks(page, language):
    return [text for kind, text in all_blocks(page) if kind == language]


def commands_and_output(console_block):
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", console_block, re.MULTILINE)


def pages_with(*wanted):
    return [page for page in _TEXTS if any(blocks(page, language) for language in wanted)]


def each_block(language, but=None):
    found = [(page, text) for page in _TEXTS if page != but for text in blocks(page, language)]
    return pytest.mark.parametrize("text", [text for _, text in found], ids=[p for p, _ in found])
