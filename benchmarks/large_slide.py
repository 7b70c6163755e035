"""Write a large pyramidal JPEG slide by repeating the densest tissue of a real one.

python benchmarks/large_slide.py REAL_SLIDE OUT.svs [--width 30000] [--height 20000]
"""

import argparse
from collections.abc import Iterator
from functools import cache
from itertools import product, starmap
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import uniform_filter

from reconmil_core.base.files import atomic_path
from reconmil_core.slides.geometry import Box
from reconmil_core.slides.slide import Slide
from reconmil_core.slides.tissue import find_tissue

TILE_PX = 240  # as Aperio's scanners write, so patches straddle tiles
DOWNSAMPLES = (1, 4, 16)
SAMPLE_PX = 656  # divisible by each downsample; its repeats seldom line up with tiles or patches
GLASS_MARGIN_PX = 960
GLASS = 243
JPEG_QUALITY = 80


def densest_tissue(slide: Slide) -> Image.Image:
    tissue = find_tissue(slide)
    px_per_cell = tissue.box_px.width / tissue.is_tissue.shape[1]
    window = max(1, round(SAMPLE_PX / px_per_cell))
    density = uniform_filter(tissue.is_tissue.astype(float), window, mode="constant")
    row, column = np.unravel_index(density.argmax(), density.shape)
    x, y = (np.array([column, row]) * px_per_cell + tissue.box_px[:2] - SAMPLE_PX / 2).astype(int)
    return Image.fromarray(slide.read(0, Box(int(x), int(y), SAMPLE_PX, SAMPLE_PX)))


def tiles(sample: NDArray, width: int, height: int, margin: int) -> Iterator[bytes]:
    """One level, never whole in memory. The sample is mirrored, so it has no seams."""
    side = len(sample)
    period = np.pad(sample, [(0, side), (0, side), (0, 0)], mode="symmetric")
    period = np.pad(period, [(0, 1), (0, 1), (0, 0)], constant_values=GLASS)

    def spans(length: int) -> list[bytes]:
        """For each tile along an axis, its places in `period`; -1 is glass."""
        places = np.arange(-(-length // TILE_PX) * TILE_PX)
        places = np.where((places < margin) | (places >= length - margin), -1, places % (2 * side))
        return [span.tobytes() for span in places.reshape(-1, TILE_PX)]

    @cache  # tiles repeat, so even a giant slide has only a few thousand to compress
    def compressed(rows: bytes, columns: bytes) -> bytes:
        tile = period.take(np.frombuffer(rows, int), 0).take(np.frombuffer(columns, int), 1)
        return imagecodecs.jpeg8_encode(tile, level=JPEG_QUALITY, subsampling="420")

    return starmap(compressed, product(spans(height), spans(width)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slide", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--width", type=int, default=30_000)
    parser.add_argument("--height", type=int, default=20_000)
    options = parser.parse_args()
    if options.out.exists():
        parser.error(f"{options.out} exists already")
    with Slide(options.slide) as slide:
        sample, um_per_px = densest_tissue(slide), slide.require_um_per_px()
    with atomic_path(options.out) as partial, tifffile.TiffWriter(partial, bigtiff=True) as tiff:
        for downsample in DOWNSAMPLES:
            width, height = options.width // downsample, options.height // downsample
            level_sample = np.asarray(sample.reduce(downsample))
            tiff.write(
                tiles(level_sample, width, height, GLASS_MARGIN_PX // downsample),
                shape=(height, width, 3),
                dtype=np.uint8,
                tile=(TILE_PX, TILE_PX),
                photometric="rgb",
                compression="jpeg",
                description=f"Aperio-compatible\n{width}x{height}|MPP = {um_per_px}",
                metadata=None,
            )
    print(f"{options.out}: {options.out.stat().st_size / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
