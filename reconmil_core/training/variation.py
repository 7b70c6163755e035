"""Shows a bag differently at each step, so that a network cannot learn it by heart."""

import math
from dataclasses import replace

import numpy as np

from reconmil_core.models.neighbours import ABSENT, N_NEIGHBOURS
from reconmil_core.models.packing import sequence_table
from reconmil_core.training.examples import Example

FEWEST_PATCHES = 4


def varied(example: Example, kept_share: float, rng: np.random.Generator) -> Example:
    """Turned or mirrored or, with no coordinates, shuffled; and with some patches left out."""
    bag, n_patches = example.bag, len(example.bag)
    neighbours, numbers = example.neighbours[:, :-1], example.neighbours[:, -1]
    is_grid = neighbours.shape[1] == N_NEIGHBOURS["grid"]
    if bag.grid is None:
        order = rng.permutation(n_patches)
    else:
        signs_xy, axes = rng.choice((-1, 1), 2), rng.permutation(2)
        grid = replace(bag.grid, coords_xy_px=(bag.grid.coords_xy_px * signs_xy)[:, axes])
        bag, order = replace(bag, grid=grid), grid.row_order()
        if is_grid:
            taps_yx = np.arange(9).reshape(3, 3)[:: signs_xy[1], :: signs_xy[0]]
            neighbours = neighbours[:, taps_yx.transpose(axes).ravel()]
    n_kept = max(math.ceil(kept_share * n_patches), FEWEST_PATCHES)
    rows = order[np.sort(rng.permutation(n_patches)[:n_kept])]
    if is_grid:
        new_rows = np.full(n_patches + 1, ABSENT)  # ABSENT indexes the last, and so stays
        new_rows[rows] = np.arange(len(rows))
        table = np.column_stack([new_rows[neighbours[rows]], numbers[rows]])
    else:
        table = sequence_table(numbers[rows])
    return Example(bag.take(rows), table, example.patch_classes[rows])
