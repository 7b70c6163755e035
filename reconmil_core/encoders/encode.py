"""From a slide and its grid to a bag of features."""

from collections.abc import Iterator
from contextlib import closing

import numpy as np
from numpy.typing import NDArray

from reconmil_core.bags.bag import FeatureBag
from reconmil_core.base.progress import OnProgress, Progress, ignore_progress
from reconmil_core.base.recipe import EncoderRecipe
from reconmil_core.encoders.onnx_runtime import OnnxRuntime as Encoder
from reconmil_core.slides.geometry import PatchGrid
from reconmil_core.slides.patches import read_patches
from reconmil_core.slides.slide import Slide

_loaded: dict[tuple[EncoderRecipe, str], Encoder] = {}


def load_encoder(
    recipe: EncoderRecipe,
    device: str,
    *,
    trust_remote_code: bool = False,
    on_progress: OnProgress = ignore_progress,
) -> Encoder:
    if (recipe, device) not in _loaded:
        _loaded.clear()
        _loaded[recipe, device] = Encoder(
            recipe, trust_remote_code=trust_remote_code, on_progress=on_progress
        )
    return _loaded[recipe, device]


class Reading:
    def __init__(self, encoder: Encoder, slide: Slide, grid: PatchGrid) -> None:
        self.grid = grid
        self.batches = read_patches(
            slide,
            grid,
            batch_size=encoder.batch_size,
            threads=encoder.reading_threads,
            transform=encoder.prepare,
        )

    def close(self) -> None:
        self.batches.close()


def start_reading(encoder: Encoder, slide: Slide, grid: PatchGrid) -> Reading:
    return Reading(encoder, slide, grid)


def encode(
    encoder: Encoder, reading: Reading, on_progress: OnProgress = ignore_progress
) -> FeatureBag:
    grid, indices, done = reading.grid, [], 0
    features = np.empty((len(grid), encoder.recipe.width), encoder.precision)

    def pixels() -> Iterator[NDArray[np.uint8]]:
        for batch in reading.batches:
            indices.append(batch.index)
            yield batch.pixels

    with closing(reading):
        for rows in encoder.run(pixels()):
            features[done : done + len(rows)] = rows
            done += len(rows)
            on_progress(Progress("Encoding patches", done, len(grid)))
    return FeatureBag(
        features=features[:done],
        grid=grid.take(np.concatenate(indices)),
        recipe=encoder.recipe,
        precision=encoder.precision,
        n_unreadable=len(grid) - done,
    )


def encode_slide(
    encoder: Encoder, slide: Slide, grid: PatchGrid, on_progress: OnProgress = ignore_progress
) -> FeatureBag:
    return encode(encoder, start_reading(encoder, slide, grid), on_progress)
