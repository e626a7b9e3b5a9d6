"""A private copy of a seed's file, so that the bytes that are hashed are the ones loaded."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from blake3 import blake3

from rocky_engine.errors import ProjectError
from rocky_engine.project.seeds import Seed

_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class Snapshot:
    path: Path  # UTF-8 with LF line ends: DuckDB's strict reader rejects a mix
    digest: str  # of the original's bytes


def file_digest(seed: Seed) -> str:
    hasher = blake3()
    for chunk in _chunks(seed):
        hasher.update(chunk)
    return hasher.hexdigest()


@contextmanager
def snapshot(seed: Seed) -> Iterator[Snapshot]:
    with TemporaryDirectory(prefix="rocky-seed-") as folder:
        path = Path(folder, "seed.csv")
        yield Snapshot(path, _copy(seed, path))


def _copy(seed: Seed, path: Path) -> str:
    hasher, line = blake3(), 1
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8-sig")(), True)
    try:
        with path.open("w", encoding="utf-8", newline="") as copy:
            for chunk in _chunks(seed):
                hasher.update(chunk)
                text = decoder.decode(chunk)
                copy.write(text)
                line += text.count("\n")
            copy.write(decoder.decode(b"", final=True))
    except UnicodeDecodeError as error:
        line += error.object.count(b"\n", 0, error.start)
        raise ProjectError(
            "the file is not UTF-8", hint="save it as CSV UTF-8", file=seed.file, line=line
        ) from None
    except OSError as error:
        raise ProjectError(
            f"cannot copy the file to {path.parent}: {error.strerror}",
            hint="free some space there, or set TMPDIR",
            file=seed.file,
        ) from None
    return hasher.hexdigest()


def _chunks(seed: Seed) -> Iterator[bytes]:
    try:
        with seed.path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk
    except OSError as error:
        raise ProjectError(
            f"cannot read the file: {error.strerror}",
            hint="check that it exists and may be read",
            file=seed.file,
        ) from None
