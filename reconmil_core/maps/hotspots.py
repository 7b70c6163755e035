"""The strongest separate regions of a map."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from reconmil_core.slides.geometry import Box, PatchGrid

MAX_HOTSPOTS = 8


@dataclass(frozen=True)
class Hotspot:
    xy_px: tuple[float, float]  # the centre of the strongest patch, in level-0 pixels
    box_px: Box  # around all of the region's patches
    score: float  # the strongest patch's, in shown units
    patch: int  # its row
    n_patches: int


def find_hotspots(
    grid: PatchGrid, values: NDArray[np.float32], threshold: float, at_most: int
) -> list[Hotspot]:
    """Group the patches above `threshold`, strongest first. A gap of one patch divides nothing."""
    hot = np.flatnonzero(values > threshold)
    if not len(hot):
        return []
    hot = hot[np.argsort(-values[hot], kind="stable")]
    rows, columns = (grid.cells_rc[hot] // grid.cells_per_side).T
    is_near = np.zeros((rows.max() + 2, columns.max() + 2), bool)
    for down, right in np.ndindex(2, 2):
        is_near[rows + down, columns + right] = True
    regions = ndimage.label(is_near, np.ones((3, 3)))[0][rows, columns]
    hotspots = []
    for first in np.sort(np.unique(regions, return_index=True)[1])[:at_most]:
        peak, region = int(hot[first]), grid.take(hot[regions == regions[first]])
        x_px, y_px = (grid.coords_xy_px[peak] + grid.side_px / 2).tolist()
        hotspots.append(
            Hotspot((x_px, y_px), region.extent_px, float(values[peak]), peak, len(region))
        )
    return hotspots
