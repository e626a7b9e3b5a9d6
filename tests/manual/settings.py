"""Turns the TOML blocks of a page into the files of a project."""

import re
import tomllib

from rocky_engine.errors import ProjectError
from rocky_engine.loaders.config import Config
from rocky_engine.loaders.rocky.seeds import SeedSidecar
from rocky_engine.loaders.rocky.sidecar import Sidecar
from rocky_engine.settings import validate

_FILE_NAME = re.compile(r"^# ([\w/.]+\.toml)\n", re.MULTILINE)


def files_in(block, number):
    """A comment that is a path begins that file. Without one, the keys say which file it is."""
    unnamed, *named = _FILE_NAME.split(block)
    if named:
        assert not unnamed
        return list(zip(named[::2], named[1::2], strict=True))
    places = {
        Config: "rocky.toml",
        Sidecar: f"models/example_{number}.toml",
        SeedSidecar: "seeds/countries.toml",
    }
    found = {path: problems(kind, block) for kind, path in places.items()}
    assert [] in found.values(), found
    return [(next(path for path in found if not found[path]), block)]


def problems(kind, text):
    try:
        return list(map(str, validate(kind, tomllib.loads(text), kind.__name__).unused()))
    except ProjectError as error:
        return [str(error)]


def with_defaults(config, starter):
    """The page's `rocky.toml`, and each part of the starter's that it does not have itself."""
    own = tomllib.loads(config)
    tables = re.split(r"^(?=\[)", starter, flags=re.MULTILINE)
    return "".join(table for table in tables if not own.keys() & tomllib.loads(table)) + config
