"""Quicker ways to what dbt computes and writes. None changes its SQL, its log or its artifacts."""

import inspect
import json
import logging
import os
from collections import ChainMap
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from functools import cache, partial
from importlib.metadata import version
from logging.handlers import RotatingFileHandler
from pathlib import Path
from traceback import walk_stack
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import dbt.compilation
import dbt.contracts.graph.nodes
from dbt_common import behavior_flags, dataclass_schema
from dbt_common.clients.jinja import MacroFuzzEnvironment, MacroFuzzTemplate, NativeSandboxTemplate
from dbt_common.events import base_types, functions
from dbt_common.utils.encoding import JSONEncoder

from rocky_engine.hashing import digest
from rocky_engine.loaders.dbt.internals.wrapping import wrapped
from rocky_engine.loaders.dbt.memo import Memo

_PACKAGES = ("dbt-core", "dbt-adapters", "dbt-common", "jinja2", "sqlparse", "mashumaro")


def memo_in(root: Path, secrets: list[str]) -> Memo:
    return Memo(root, digest(*map(version, _PACKAGES)), secrets)


@contextmanager
def throughout(memo: Memo) -> Iterator[None]:
    """Take the shortcuts that remember no text of the user's."""
    with ExitStack() as stack:
        wrap = stack.enter_context
        wrap(wrapped(base_types, "ParseDict", _filled_event))
        wrap(wrapped(RotatingFileHandler, "shouldRollover", _is_full))
        # dbt's encoder then works in C.
        wrap(wrapped(JSONEncoder, "iterencode", lambda f, *args, **_: f(*args, _one_shot=True)))
        wrap(wrapped(dbt.contracts.graph.nodes, "write_file", _write_if_changed))
        # Each argument of a test would get a copy of all the macros, where a model's gets a view.
        wrap(patch.object(NativeSandboxTemplate, "new_context", MacroFuzzTemplate.new_context))
        wrap(patch.object(behavior_flags.BehaviorFlagRendered, "_default_source", _flag_source))
        wrap(wrapped(dataclass_schema, "build_json_schema", partial(_schema, memo)))
        wrap(patch.object(ChainMap, "__contains__", _is_in_chain))
        yield


@contextmanager
def while_running(memo: Memo) -> Iterator[None]:
    """Take those that must wait until the profile's secrets and dbt's `.env` are known."""

    def compile(original: Any, environment: Any, source: Any, *args: Any, **named: Any) -> Any:
        compute = partial(original, environment, source, *args, **named)
        is_plain = isinstance(source, str) and not (args or named)
        return memo.of([type(environment).__name__, source], compute) if is_plain else compute()

    def inject(original: Any, sql: str, ctes: list[Any]) -> Any:
        return memo.of(["", sql, *(cte.sql for cte in ctes)], partial(original, sql, ctes))

    # dbt searches the environment for each line of its log. A Python model may add to that.
    search = functions.env_secrets
    found = cache(lambda size: search())
    with (
        wrapped(MacroFuzzEnvironment, "compile", compile),
        wrapped(dbt.compilation, "inject_ctes_into_sql", inject),
        patch.object(functions, "env_secrets", lambda: found(len(os.environ))),
    ):
        yield
    memo.save()


def _filled_event(original: Any, fields: dict[str, Any], empty: Any) -> Any:
    """Protobuf's constructor works in C. dbt's way is kept for whatever that refuses."""
    with suppress(Exception):
        if "info" not in fields:
            return type(empty)(**fields)
        info = fields["info"]
        return type(empty)(info=info | {"ts": datetime.fromisoformat(info["ts"])})
    return original(fields, empty)


def _is_full(original: Any, handler: Any, record: logging.LogRecord) -> Any:
    """Python looks the log's path up twice for each line, before it looks at the size."""
    with suppress(OSError, AttributeError):
        if handler.stream.tell() + len(record.getMessage()) + 1 < handler.maxBytes:
            return False
    return original(handler, record)


def _write_if_changed(original: Any, path: str, contents: str) -> Any:
    """To replace a file's contents, a file system may first wait for the disk."""
    with suppress(OSError, UnicodeError):
        if Path(path).read_bytes() == contents.encode():
            os.utime(path)
            return True
    return original(path, contents)


def _flag_source(_: object) -> str:
    """Return the module that declares a flag. dbt reads the source of the whole stack for that."""
    names = (frame.f_globals["__name__"] for frame, _ in walk_stack(None))
    return str(next(name for name in names if name not in (__name__, behavior_flags.__name__)))


def _schema(memo: Memo, original: Any, kind: type) -> Any:
    """Return the JSON schema against which dbt checks a project's or a profile's settings."""
    # The class may be a plugin's, whose version is not in the memo's key.
    file = Path(inspect.getfile(kind))
    name = ["schema", str(file), str(file.stat().st_ctime_ns), kind.__qualname__]
    text = memo.of(name, lambda: json.dumps(original(kind).to_dict()))
    return SimpleNamespace(to_dict=partial(json.loads, text))


def _is_in_chain(chain: ChainMap[str, object], key: str) -> bool:
    """Jinja looks each name up in four nested chains. Python 3.11 starts a generator for each."""
    for part in chain.maps:  # noqa: SIM110
        if key in part:
            return True
    return False
