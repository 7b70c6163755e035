"""Encodes on the CPU: each core takes whole patches through one shared ONNX Runtime session."""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from PIL import Image

from reconmil_core.base.devices import usable_cores
from reconmil_core.base.files import atomic_path, cache_folder
from reconmil_core.base.progress import OnProgress
from reconmil_core.base.recipe import EncoderRecipe


class OnnxRuntime:
    precision = "float32"
    batch_size = 4

    def __init__(
        self, recipe: EncoderRecipe, *, trust_remote_code: bool, on_progress: OnProgress
    ) -> None:
        self.recipe = recipe
        self.reading_threads = 1
        key = hashlib.sha256(repr(recipe.feature_space()).encode()).hexdigest()[:24]
        path = cache_folder() / "encoders" / f"{key}.onnx"
        if not path.exists():
            from reconmil_core.encoders.onnx_export import export_graph

            with atomic_path(path) as partial:
                export_graph(
                    recipe, partial, trust_remote_code=trust_remote_code, on_progress=on_progress
                )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def prepare(self, patch: NDArray[np.uint8]) -> NDArray[np.uint8]:
        side_px = self.recipe.input_px
        return np.asarray(Image.fromarray(patch).resize((side_px, side_px), Image.BILINEAR))

    def run(self, batches: Iterable[NDArray[np.uint8]]) -> Iterator[NDArray]:
        cores = usable_cores()
        pending: deque = deque()
        with ThreadPoolExecutor(cores) as pool:
            for pixels in batches:
                pending.extend(pool.submit(self._encode, patch) for patch in pixels)
                while len(pending) > 2 * cores:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

    def _encode(self, patch: NDArray[np.uint8]) -> NDArray:
        return self._session.run(None, {"pixels": patch[None]})[0]
