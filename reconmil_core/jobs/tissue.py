"""A slide's tissue mask and blurred patches, to look at before it is encoded."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from reconmil_core.base.card import read_card
from reconmil_core.base.catalogue import DEFAULT_ENCODER
from reconmil_core.base.devices import usable_cores
from reconmil_core.base.errors import SlideError
from reconmil_core.base.progress import OnProgress, Progress, ignore_progress
from reconmil_core.encoders.resolve import resolve_recipe
from reconmil_core.jobs.inputs import PathLike, absolute
from reconmil_core.slides.corrections import read_correction
from reconmil_core.slides.focus import TissueReport, sharpness
from reconmil_core.slides.patches import read_patches
from reconmil_core.slides.slide import Slide
from reconmil_core.slides.tiling import lay_grid
from reconmil_core.slides.tissue import find_tissue

STAGE = "Checking focus"
BATCH_SIZE = 64
BATCHES_PER_PREVIEW = 32
MAX_THREADS = 8


def inspect_tissue(
    source: PathLike,
    *,
    model: PathLike | None = None,
    encoder: str | None = None,
    slide_mpp: float | None = None,
    on_progress: OnProgress = ignore_progress,
) -> TissueReport:
    """The model or encoder gives only the patches' size.

    The mask comes early, as the first `Progress.preview`; later ones add the blurred patches.
    """
    recipe = None if model is None else read_card(absolute(model)).features.recipe
    recipe = recipe or resolve_recipe(encoder or DEFAULT_ENCODER)
    with Slide(absolute(source), um_per_px=slide_mpp) as slide:
        slide.require_um_per_px()
        on_progress(Progress("Finding tissue"))
        correction = read_correction(slide)
        tissue = correction or find_tissue(slide)
        try:
            grid = lay_grid(slide, recipe.side_um, tissue=tissue)
        except SlideError:
            grid = None  # An empty mask is shown too, so that tissue can be painted on it.
        values = np.full(0 if grid is None else len(grid), np.nan, np.float32)
        report = TissueReport(
            tissue=tissue, is_corrected=correction is not None, grid=grid, sharpness=values
        )
        if grid is None:
            return report
        on_progress(Progress(STAGE, 0, len(grid), preview=replace(report, sharpness=values.copy())))
        threads, done = min(usable_cores(), MAX_THREADS), 0
        batches = read_patches(
            slide, grid, batch_size=BATCH_SIZE, threads=threads, transform=sharpness
        )
        with closing(batches):
            for number, (rows, measured) in enumerate(batches, start=1):
                values[rows] = measured
                done += len(rows)
                is_due = number % BATCHES_PER_PREVIEW == 0
                preview = replace(report, sharpness=values.copy()) if is_due else None
                on_progress(Progress(STAGE, done, len(grid), preview=preview))
    return report
