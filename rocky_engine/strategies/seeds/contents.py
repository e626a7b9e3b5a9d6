"""A private copy of a seed's file, so that the text that is hashed is the one loaded."""

import os
from pathlib import Path

from blake3 import blake3

from rocky_engine.errors import ProjectError
from rocky_engine.model.seed import Seed

_CHUNK = 1 << 20
_CTRL_Z = "\x1a"  # `copy` on Windows ends a file with it; anywhere else it is data


def file_digest(seed: Seed, copy_to: Path = Path(os.devnull)) -> str:
    """Hashes and copies the text with LF line ends, and no byte-order mark or closing Ctrl-Z."""
    hasher, line = blake3(), 1
    try:
        # A byte that is not UTF-8 fails in `encode`, where its line is known.
        file = seed.path.open(encoding="utf-8-sig", errors="surrogateescape")
        with file, copy_to.open("wb") as copy:
            while text := file.read(_CHUNK) + file.readline():
                chunk = text.removesuffix(_CTRL_Z).encode()
                hasher.update(chunk)
                copy.write(chunk)
                line += text.count("\n")
    except UnicodeEncodeError as error:
        line += error.object.count("\n", 0, error.start)
        hint = "save it as CSV UTF-8"
        raise ProjectError("the file is not UTF-8", hint=hint, file=seed.file, line=line) from None
    except OSError as error:
        problem = f"cannot read the file, or copy it to the temporary directory: {error.strerror}"
        hint = "check that it may be read; free some space, or set TMPDIR"
        raise ProjectError(problem, hint=hint, file=seed.file) from None
    return hasher.hexdigest()
