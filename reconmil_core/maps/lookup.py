"""Which patch lies under a point, and smoothing from patch to adjacent patch."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reconmil_core.slides.geometry import PatchGrid

GLASS = -1


class PatchLookup:
    def __init__(self, grid: PatchGrid) -> None:
        self.grid = grid
        span = grid.cells_per_side
        # Each cell's patch. Of several that cover it, the nearest is written last.
        self.owners = np.full(grid.cells_rc.max(axis=0) + span, GLASS, np.int32)
        within_rc = np.argwhere(np.ones((span, span)))
        distances = np.square(within_rc - (span - 1) / 2).sum(axis=1)
        strides = (self.owners.shape[1], 1)
        corners, patches = grid.cells_rc @ strides, np.arange(len(grid), dtype=np.int32)
        for offset in within_rc[np.argsort(-distances, kind="stable")] @ strides:
            self.owners.ravel()[corners + offset] = patches

    def patch_at(self, xy_px: ArrayLike) -> int | None:
        """The row of the patch under a level-0 point; None on glass."""
        patch = int(self._patches_in(self.grid.cell_rc_from_px(xy_px)))
        return None if patch == GLASS else patch

    def smooth(self, values: NDArray[np.float32], passes: int) -> NDArray[np.float32]:
        """Blur by (1, 2, 1) / 4 along each axis; a patch stands in for a neighbour that it lacks.

        So nothing crosses glass, and an edge is not pulled towards zero.
        """
        for _ in range(passes):
            for before, after in self._neighbours:
                values = values / 2 + (values[before] + values[after]) / 4
        return values

    @cached_property
    def _neighbours(self) -> NDArray[np.intp]:
        """(2 axes, 2 directions, N)"""
        span = self.grid.cells_per_side
        steps_rc = np.array([[(0, -1), (0, 1)], [(-1, 0), (1, 0)]])[:, :, None]
        # Overlapping patches can tie for a middle cell; this is the one that a patch wins.
        centres_rc = self.grid.cells_rc + span // 2
        found = self._patches_in(centres_rc + steps_rc * span)
        return np.where(found == GLASS, np.arange(len(self.grid)), found).astype(np.intp)

    def _patches_in(self, cells_rc: NDArray[np.int64]) -> NDArray[np.int32]:
        rows, columns = cells_rc[..., 0], cells_rc[..., 1]
        n_rows, n_columns = self.owners.shape
        is_inside = (rows >= 0) & (rows < n_rows) & (columns >= 0) & (columns < n_columns)
        return np.where(is_inside, self.owners.take(rows * n_columns + columns, mode="clip"), GLASS)
