"""A map as coloured pixels over any part of the slide, at any scale."""

import hashlib

import numpy as np
from numpy.typing import NDArray

from reconmil_core.maps.prediction import Prediction
from reconmil_core.maps.scales import NO_TISSUE_RGBA, colourise
from reconmil_core.slides.geometry import PatchGrid


class Overlay:
    def __init__(self, prediction: Prediction, grid: PatchGrid, name: str) -> None:
        self.name = name
        self.grid = grid
        self.limits = prediction.limits[name]
        rgba = colourise(grid.raster(prediction.shown(name)), name, self.limits)
        # One word a cell, inside a transparent border that stands for everything beyond it.
        border = np.array(NO_TISSUE_RGBA, np.uint8).view(np.uint32)[0]
        self._cells = np.pad(rgba.view(np.uint32)[..., 0], 1, constant_values=border)

    def digest(self) -> str:
        return hashlib.sha256(self._cells.data).hexdigest()

    def sample(self, xs_px: NDArray, ys_px: NDArray) -> NDArray[np.uint8]:
        """(len(ys), len(xs), 4): the colour of the cell under each point, never a blend."""
        rows = self.grid.cell_rc_from_px(ys_px[:, None].repeat(2, axis=1))[:, 0]
        columns = self.grid.cell_rc_from_px(xs_px[:, None].repeat(2, axis=1))[:, 1]
        words = self._cells.take(rows + 1, 0, mode="clip").take(columns + 1, 1, mode="clip")
        return words[..., None].view(np.uint8)


def pixel_centres_px(start_px: float, length_px: float, n_pixels: int) -> NDArray[np.float64]:
    """Along one axis of a picture whose `n_pixels` span `length_px` of the slide."""
    return start_px + (np.arange(n_pixels) + 0.5) * (length_px / n_pixels)
