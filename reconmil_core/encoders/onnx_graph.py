"""Keeps each encoder's ONNX graph in the cache, so that later runs need no torch."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import onnxruntime
from filelock import FileLock, Timeout
from onnxruntime import InferenceSession

from reconmil_core.base.errors import OutputError
from reconmil_core.base.files import cache_folder, write_atomically
from reconmil_core.base.progress import OnProgress, Progress
from reconmil_core.base.recipe import EncoderRecipe
from reconmil_core.encoders.runtime import NotExportable
from reconmil_core.encoders.weights import REPORT_EVERY_S, sha256_of

GRAPH_FORMAT = 1
GRAPH_FILE = "graph.onnx"
SEAL_FILE = "sha256"  # of the other files; written last, so a folder without it is not whole
MAX_RELATIVE_ERROR = 1e-3


def open_session(
    recipe: EncoderRecipe, *, trust_remote_code: bool, on_progress: OnProgress
) -> InferenceSession:
    """From "pixels", (1, side, side, 3) uint8, to features, on the calling thread alone."""
    key = hashlib.sha256(repr(recipe.feature_space()).encode()).hexdigest()[:24]
    folder = cache_folder() / "encoders" / f"v{GRAPH_FORMAT}-{key}"
    try:
        if not _is_whole(folder):
            with _locked(folder, on_progress):
                if not _is_whole(folder):
                    return _make(recipe, folder, trust_remote_code, on_progress)
    except OSError as error:
        raise OutputError(
            f"{folder}: the encoder cannot be kept there ({error.strerror or error}). "
            "Set RECONMIL_CACHE to a folder that you may write to and that has free space."
        ) from error
    return _session(folder)


def _make(
    recipe: EncoderRecipe, folder: Path, trust_remote_code: bool, on_progress: OnProgress
) -> InferenceSession:
    from reconmil_core.encoders.onnx_export import export_graph

    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(exist_ok=True)
    shape = (1, recipe.input_px, recipe.input_px, 3)
    probe = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    try:
        expected = export_graph(
            recipe,
            folder / GRAPH_FILE,
            probe,
            trust_remote_code=trust_remote_code,
            on_progress=on_progress,
        )
        try:
            session = _session(folder)
            error_norm = np.linalg.norm(session.run(None, {"pixels": probe})[0] - expected)
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise NotExportable(str(error)) from error
        if error_norm > MAX_RELATIVE_ERROR * np.linalg.norm(expected):
            raise NotExportable("the graph gives other features than torch")
        write_atomically(folder / SEAL_FILE, _sha256(folder))
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return session


def _session(folder: Path) -> InferenceSession:
    onnxruntime.disable_telemetry_events()  # Windows' own tracing ignores the environment
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3  # errors only
    return InferenceSession(folder / GRAPH_FILE, options, ["CPUExecutionProvider"])


def _sha256(folder: Path) -> str:
    return sha256_of(sorted(path for path in folder.iterdir() if path.name != SEAL_FILE))


def _is_whole(folder: Path) -> bool:
    with suppress(OSError):
        return (folder / SEAL_FILE).read_bytes() == _sha256(folder).encode()
    return False


@contextmanager
def _locked(folder: Path, on_progress: OnProgress) -> Iterator[None]:
    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder.with_suffix(".lock"))
    while not lock.is_locked:
        try:
            lock.acquire(timeout=REPORT_EVERY_S)
        except Timeout:
            on_progress(Progress("Waiting for another run to prepare the encoder"))
    try:
        yield
    finally:
        lock.release()
