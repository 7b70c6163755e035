"""Atomic writes, output folders, and where the cache lives."""

import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from reconmil_core.base.errors import OutputError

PARTIAL_SUFFIX = ".partial"
BOOKKEEPING = ".reconmil"  # a hidden folder among a job's outputs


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
        raise _unwritable(path, error) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write_atomically(path: Path, content: str | bytes) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def claim_folder(folder: Path) -> Iterator[None]:
    """Be the one job that writes to `folder`, and clear what a killed one left half written."""
    import filelock

    lock = filelock.FileLock(folder / BOOKKEEPING / "lock", timeout=0)
    try:
        (folder / BOOKKEEPING).mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout as error:
        raise OutputError(
            f"{folder}: another job is writing there. Wait for it, or choose another folder."
        ) from error
    except OSError as error:
        raise _unwritable(folder, error) from error
    try:
        for partial in folder.glob(f".{'[0-9a-f]' * 16}{PARTIAL_SUFFIX}"):
            partial.unlink(missing_ok=True)
        yield
    finally:
        lock.release()


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _unwritable(path: Path, error: OSError) -> OutputError:
    return OutputError(
        f"{path}: cannot be written ({error.strerror or error}). "
        "Choose a folder that you may write to and that has free space."
    )


def data_folder() -> Path:
    """For what the user made and, unlike the cache, cannot be computed again."""
    return Path(os.environ.get("RECONMIL_DATA") or platformdirs.user_data_dir("napari-reconmil"))


def cache_folder() -> Path:
    return Path(os.environ.get("RECONMIL_CACHE") or platformdirs.user_cache_dir("napari-reconmil"))
