"""Paths as settings give them and as messages show them, and the way to replace a file."""

import os
import unicodedata
from pathlib import Path


def label(path: Path, root: Path) -> str:
    """A path as messages show it: relative to the project where it lies inside."""
    # By parts: `relative_to` would take as long as reading the file.
    depth = len(root.parts)
    return "/".join(path.parts[depth:]) or "." if path.parts[:depth] == root.parts else str(path)


def expand_home(path: str | Path) -> Path:
    """Return the path with `~` expanded. An unknown `~name` stays, where `Path` would raise."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def configured_path(root: Path, configured: str) -> Path:
    """The absolute path that a setting names. A relative one starts at the project's root."""
    return (root / expand_home(configured)).resolve()


def is_same_file(one: Path, other: Path | None) -> bool:
    """Resolved paths still differ with a hard link, a second mount, or ignored letter case."""
    if one == other:
        return True
    return other is not None and one.exists() and other.exists() and one.samefile(other)


def replace_file(path: Path, contents: bytes) -> None:
    """Write a file, and its folder if need be, so that a reader never sees a part of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        partial.write_bytes(contents)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def name_key(name: str) -> str:
    """Return a key that ignores letter case, and how a name's accents are encoded."""
    return unicodedata.normalize("NFC", name).lower()
