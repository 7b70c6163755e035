"""A box of a slide at any size, in bounded memory."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
from PIL import Image

from reconmil_core.slides.geometry import Box
from reconmil_core.slides.source import Level, Pixels

BLOCK_PX = 2048  # a level is read in squares of about this side
MAX_FACTOR = 256  # keeps a block bounded, however small the output
MARGIN = 3  # reduced pixels around the box, for the filter's reach


def resample(
    read: Callable[[int, Box], Pixels],
    levels: Sequence[Level],
    box_px: Box,
    size_xy: tuple[int, int],
) -> Pixels:
    """Shrink the best level by whole factors, block by block, and interpolate the remainder."""
    corner_px, extent_px = np.array(box_px[:2]), np.array(box_px[2:])
    px_per_output = extent_px / size_xy
    fine_enough = (n for n, it in enumerate(levels) if it.downsample <= 1.02 * px_per_output.min())
    level = max(fine_enough, default=0)
    downsample = levels[level].downsample
    factor_x, factor_y = np.clip(px_per_output // downsample, 1, MAX_FACTOR).astype(int).tolist()

    # From here on, positions count reduced pixels.
    px_per_reduced = downsample * np.array([factor_x, factor_y])
    low, high = corner_px / px_per_reduced, (corner_px + extent_px) / px_per_reduced
    left, top = (math.floor(value) - MARGIN for value in low)
    right, bottom = (math.ceil(value) + MARGIN for value in high)
    reduced = Image.new("RGB", (right - left, bottom - top))
    for y, height in _spans(top, bottom, BLOCK_PX // factor_y):
        for x, width in _spans(left, right, BLOCK_PX // factor_x):
            box = Box(x * factor_x, y * factor_y, width * factor_x, height * factor_y)
            block = Image.fromarray(read(level, box)).reduce((factor_x, factor_y))
            reduced.paste(block, (x - left, y - top))
    exact = (low[0] - left, low[1] - top, high[0] - left, high[1] - top)
    return np.array(reduced.resize(size_xy, Image.Resampling.BILINEAR, exact))


def _spans(start: int, stop: int, step: int) -> list[tuple[int, int]]:
    """(start, length) pairs, cut at multiples of `step`, where tiles tend to end too."""
    cuts = [start, *range((start // step + 1) * step, stop, step), stop]
    return [(cut, following - cut) for cut, following in pairwise(cuts)]
