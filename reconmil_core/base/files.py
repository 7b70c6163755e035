"""Atomic writes, and where the cache lives."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from reconmil_core.base.errors import OutputError

PARTIAL_SUFFIX = ".partial"


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a hidden path to write to; it takes the name `path` only once it is whole."""
    partial = path.with_name(f".{secrets.token_hex(8)}{PARTIAL_SUFFIX}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OutputError(
            f"{path}: cannot be written ({error.strerror or error}). "
            "Choose a folder that you may write to and that has free space."
        ) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write_atomically(path: Path, content: str | bytes) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def cache_folder() -> Path:
    return Path(os.environ.get("RECONMIL_CACHE") or platformdirs.user_cache_dir("napari-reconmil"))
