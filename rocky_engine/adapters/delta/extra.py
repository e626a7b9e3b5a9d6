"""The optional packages that Delta tables need, and their failures as ours."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import duckdb

from rocky_engine.errors import BuildError


class LakeError(BuildError):
    """A Delta table cannot be read or written. Its last version stays as it was."""


def require_extra() -> None:
    for package in ("deltalake", "pyarrow"):
        try:
            import_module(package)
        except ImportError:
            raise LakeError(
                f"the content_addressed strategy needs the package {package}",
                hint="install it with: pip install 'rocky-dagster[lake]'",
            ) from None


@contextmanager
def reporting(action: str, folder: Path) -> Iterator[None]:
    require_extra()
    from deltalake.exceptions import DeltaError
    from pyarrow import ArrowException

    try:
        yield
    except (OSError, DeltaError, ArrowException, duckdb.Error) as error:
        detail = str(error).strip().partition("\n")[0]
        raise LakeError(
            f"cannot {action} {folder}: {detail}",
            hint="check the folder's permissions and free space; if its Delta log is damaged, "
            "move the folder away and build the model again",
        ) from None
