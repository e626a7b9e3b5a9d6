"""The cache of generated methods saves work, and changes no class."""

import dataclasses
import sys
from importlib.util import MAGIC_NUMBER

import pytest

from rocky_engine.cli import startup


@pytest.fixture
def define(monkeypatch, tmp_path):
    """Define a dataclass as a new process would. Give it, and how many methods were compiled."""
    monkeypatch.setattr(sys, "dont_write_bytecode", False)

    def defined(default, file=tmp_path / "methods.pyc"):
        cache, compiled = startup.MethodCache(file), []

        def counting(*given, **named):
            compiled.append(given)
            return compile(*given, **named)

        with monkeypatch.context() as patch:
            patch.setattr(startup, "compile", counting, raising=False)
            patch.setattr(dataclasses, "exec", cache.exec, raising=False)
            made = dataclasses.make_dataclass("A", [("n", int, default)], frozen=True)
        cache.save()
        return made, len(compiled)

    return defined


def test_methods_are_compiled_once_and_each_class_keeps_its_own_defaults(define):
    (first, compiled), (second, again) = define(1), define(2)
    assert compiled and not again
    assert (first().n, second().n) == (1, 2)
    assert first(3) == first(3) != second(3)
    with pytest.raises(dataclasses.FrozenInstanceError):
        second().n = 0


@pytest.mark.parametrize("contents", [b"", b"other python", MAGIC_NUMBER, MAGIC_NUMBER + b"N"])
def test_a_damaged_file_is_replaced(define, tmp_path, contents):
    (tmp_path / "methods.pyc").write_bytes(contents)
    assert define(1)[0]().n == 1
    assert not define(1)[1]


def test_a_file_that_cannot_be_written_is_done_without(define, tmp_path):
    assert define(1, tmp_path / "missing" / "methods.pyc")[0]().n == 1
    assert not [*tmp_path.iterdir()]
