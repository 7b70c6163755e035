"""One lattice of patches over a slide's tissue."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from reconmil_core.base.errors import SlideError
from reconmil_core.slides.geometry import PatchGrid
from reconmil_core.slides.slide import Slide
from reconmil_core.slides.tissue import TISSUE_VERSION, TissueMask, find_tissue

__all__ = ["TISSUE_VERSION", "lay_grid", "side_px_from_um"]

NATIVE_SIDES_PX = (256, 512)
NATIVE_TOLERANCE = 0.02
MIN_TISSUE_SHARE = 0.15  # of a patch


def side_px_from_um(side_um: float, um_per_px: float) -> int:
    exact_px = side_um / um_per_px
    for native_px in NATIVE_SIDES_PX:
        if abs(exact_px / native_px - 1) <= NATIVE_TOLERANCE:
            return native_px
    return max(1, round(exact_px))


def lay_grid(slide: Slide, side_um: float, *, tissue: TissueMask | None = None) -> PatchGrid:
    """The patches that hold tissue, in canonical order, on a lattice from the bounds' corner.

    The last row and column may reach past the bounds, so that no tissue is left out.
    """
    um_per_px = slide.require_um_per_px()
    side_px = side_px_from_um(side_um, um_per_px)
    tissue = tissue or find_tissue(slide)
    cells_rc = np.argwhere(_tissue_shares(tissue, side_px) >= MIN_TISSUE_SHARE)
    if not len(cells_rc):
        raise SlideError(
            f"{slide.path}: no tissue was found. Check that it is a stained brightfield section, "
            f"and that its pixel size, {um_per_px:.4g} µm, is right."
        )
    return PatchGrid(
        coords_xy_px=cells_rc[:, ::-1].astype(np.int64) * side_px + tissue.box_px[:2],
        side_px=side_px,
        um_per_px=um_per_px,
        canvas_xy_px=slide.canvas_xy_px,
        bounds_px=slide.bounds_px,
    )


def _tissue_shares(tissue: TissueMask, side_px: int) -> NDArray[np.float32]:
    """(rows, columns): how much of each patch of the lattice is tissue."""
    extent_px = np.array(tissue.box_px[2:])
    n_xy = -(-extent_px // side_px)
    width, height = n_xy * side_px * tissue.is_tissue.shape[::-1] / extent_px  # in mask pixels
    padded = Image.new("F", (int(width) + 1, int(height) + 1))
    padded.paste(Image.fromarray(tissue.is_tissue.astype(np.float32)))
    return np.asarray(padded.resize(n_xy.tolist(), Image.Resampling.BOX, (0, 0, width, height)))
