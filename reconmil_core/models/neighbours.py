"""Index tables that tell the local stream which patches are adjacent."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from reconmil_core.slides.geometry import PatchGrid

ABSENT = -1
N_NEIGHBOURS = {"grid": 9, "sequence": 3}
# In the order of a 3 x 3 convolution's taps.
_STEPS_XY = np.array([(x, y) for y in (-1, 0, 1) for x in (-1, 0, 1)])


def grid_neighbours(grid: PatchGrid) -> NDArray[np.int64]:
    """(N, 9): the patch nearest to one side's length away in each direction, within half a side."""
    targets_xy_px = grid.coords_xy_px[:, None] + _STEPS_XY * grid.side_px  # (N, 9, 2)
    distance_px, index = KDTree(grid.coords_xy_px, balanced_tree=False).query(
        targets_xy_px, p=np.inf, distance_upper_bound=grid.side_px / 2
    )
    return np.where(np.isfinite(distance_px), index, ABSENT)


def sequence_neighbours(n_patches: int) -> NDArray[np.int64]:
    """(N, 3): the previous patch, the patch itself and the next."""
    index = np.arange(n_patches)[:, None] + (-1, 0, 1)
    return np.where((index >= 0) & (index < n_patches), index, ABSENT)
