"""Makes a command's process start and end sooner. A program that imports Rocky is left alone."""

import dataclasses
import gc
import marshal
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from importlib.util import MAGIC_NUMBER, cache_from_source
from pathlib import Path
from types import CodeType
from typing import Any


class MethodCache:
    """The bytecode of the methods that `dataclasses` generates, by their source.

    Python compiles those anew in every process, which is a tenth of a short run. The file lies
    among the package's own bytecode, so whoever can write the one can write the other.
    """

    def __init__(self, file: Path) -> None:
        self._file = file
        self._has_news = False

    @cached_property
    def _known(self) -> dict[str, CodeType]:
        with suppress(OSError, EOFError, ValueError, TypeError):
            contents = self._file.read_bytes()
            if contents.startswith(MAGIC_NUMBER):
                return dict(marshal.loads(contents.removeprefix(MAGIC_NUMBER)))
        return {}

    def exec(self, source: str, *scopes: Any) -> None:
        if source not in self._known:
            self._known[source] = compile(source, "<string>", "exec", dont_inherit=True)
            self._has_news = True
        exec(self._known[source], *scopes)

    def save(self) -> None:
        if self._has_news and not sys.dont_write_bytecode:
            partial = self._file.with_suffix(f".{os.urandom(8).hex()}")
            with suppress(OSError):
                try:
                    partial.write_bytes(MAGIC_NUMBER + marshal.dumps(self._known.copy()))
                    partial.replace(self._file)
                finally:
                    partial.unlink(missing_ok=True)


@contextmanager
def tuned() -> Iterator[None]:
    # A command makes many objects that live until it ends, and hardly any cycles. At the default
    # threshold, a fifth of a large run goes into looking for them.
    gc.set_threshold(1_000_000)
    # Or pydantic reads the entry points of every installed package, and imports its plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    methods = MethodCache(Path(cache_from_source(str(Path(__file__).with_name("methods.py")))))
    # The module finds this name before the built-in one. Should it stop calling it, nothing breaks.
    vars(dataclasses)["exec"] = methods.exec
    try:
        yield
    finally:
        methods.save()
        gc.freeze()  # or the interpreter looks once more as it exits
