"""The one place that converts between coordinate frames.

px:       level-0 pixels from the canvas's top-left corner; pixel k spans k to k + 1.
bounds:   level-0 pixels from the corner of the scanned area, as QuPath counts them.
cell:     (row, column) of the raster that holds a map.
world_um: napari's world, in (y, x) order; the *centre* of pixel 0 is at 0.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

# Patches that lie on no common lattice are drawn to an eighth of their side.
MAX_CELLS_PER_SIDE = 8


class Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int


def world_yx_um_from_px(xy_px: ArrayLike, um_per_px: float) -> NDArray[np.float64]:
    return (np.asarray(xy_px, float)[..., ::-1] - 0.5) * um_per_px


def xy_px_from_world(yx_um: ArrayLike, um_per_px: float) -> NDArray[np.float64]:
    return np.asarray(yx_um, float)[..., ::-1] / um_per_px + 0.5


def bounds_xy_from_px(xy_px: ArrayLike, bounds_px: Box) -> NDArray:
    return np.asarray(xy_px) - bounds_px[:2]


def xy_px_from_bounds(bounds_xy: ArrayLike, bounds_px: Box) -> NDArray:
    return np.asarray(bounds_xy) + bounds_px[:2]


@dataclass(frozen=True, kw_only=True, eq=False)
class PatchGrid:
    """Where a slide's N patches lie. Peers' feature files leave the optional fields unknown."""

    coords_xy_px: NDArray[np.int64]  # (N, 2) top-left corners
    side_px: int
    um_per_px: float | None = None
    canvas_xy_px: tuple[int, int] | None = None
    bounds_px: Box | None = None
    is_level0: bool = True  # False: the file gave only µm, so each "px" here is one µm

    def __len__(self) -> int:
        return len(self.coords_xy_px)

    @property
    def side_um(self) -> float | None:
        return None if self.um_per_px is None else self.side_px * self.um_per_px

    def row_order(self) -> NDArray[np.intp]:
        """The canonical order: top to bottom, then left to right."""
        return np.lexsort(self.coords_xy_px.T)

    def take(self, index: NDArray) -> "PatchGrid":
        return replace(self, coords_xy_px=self.coords_xy_px[index])

    @cached_property
    def extent_px(self) -> Box:
        """The smallest box around the patches. Cell (0, 0) starts at its corner."""
        low, high = self.coords_xy_px.min(axis=0), self.coords_xy_px.max(axis=0) + self.side_px
        return Box(*low.tolist(), *(high - low).tolist())

    @cached_property
    def cells_per_side(self) -> int:
        """1 on a plain grid; more where patches overlap or lie on several lattices."""
        step_px = np.gcd.reduce(self.coords_xy_px - self.extent_px[:2], axis=None)
        return min(self.side_px // int(np.gcd(step_px, self.side_px)), MAX_CELLS_PER_SIDE)

    @property
    def cell_px(self) -> float:
        return self.side_px / self.cells_per_side

    @cached_property
    def cells_rc(self) -> NDArray[np.int64]:
        """(N, 2): each patch's top-left cell."""
        cells_xy = (self.coords_xy_px - self.extent_px[:2]) / self.cell_px
        return np.rint(cells_xy[:, ::-1]).astype(np.int64)

    def cell_rc_from_px(self, xy_px: ArrayLike) -> NDArray[np.int64]:
        """The cells under points; they may lie outside the raster."""
        cells_xy = (np.asarray(xy_px) - self.extent_px[:2]) / self.cell_px
        return np.floor(cells_xy[..., ::-1]).astype(np.int64)

    def xy_px_from_cell(self, cell_rc: ArrayLike) -> NDArray[np.float64]:
        """Whole numbers give a cell's top-left corner, halves its centre."""
        return np.asarray(cell_rc, float)[..., ::-1] * self.cell_px + self.extent_px[:2]

    def raster(self, values: NDArray) -> NDArray[np.float32]:
        """One value a patch as an image of cells: NaN off the tissue, the mean in overlaps."""
        span = self.cells_per_side
        n_rows, n_columns = self.cells_rc.max(axis=0) + span
        within = (np.arange(span)[:, None] * n_columns + np.arange(span)).ravel()
        cells = (self.cells_rc @ (n_columns, 1))[:, None] + within  # (N, span²)
        total = np.bincount(cells.ravel(), np.repeat(values, span**2), n_rows * n_columns)
        count = np.bincount(cells.ravel(), minlength=n_rows * n_columns)
        with np.errstate(invalid="ignore"):
            return (total / count).astype(np.float32).reshape(n_rows, n_columns)
