"""Where a slide's tissue is."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from reconmil_core.slides.geometry import Box
from reconmil_core.slides.slide import Slide

TISSUE_VERSION = 0


@dataclass(frozen=True, kw_only=True, eq=False)
class TissueMask:
    is_tissue: NDArray[np.bool_]  # (rows, columns), stretched over the box
    box_px: Box


def find_tissue(slide: Slide) -> TissueMask:
    box = slide.bounds_px
    step = max(8 / slide.require_um_per_px(), (box.width * box.height / 2e6) ** 0.5)
    rgb = slide.overview(box, (max(1, round(box.width / step)), max(1, round(box.height / step))))
    return TissueMask(is_tissue=np.ptp(rgb, axis=2) > 14, box_px=box)
