"""The prediction without a region, or from it alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import shapely

from reconmil_core.base.errors import UsageError
from reconmil_core.base.progress import OnProgress, ignore_progress
from reconmil_core.jobs.analyze import bag_and_model
from reconmil_core.jobs.inputs import PathLike


@dataclass(frozen=True, kw_only=True)
class WhatIf:
    outputs: Mapping[str, float]  # as a Prediction's
    keep: bool
    n_in_region: int
    n_patches: int  # of the whole slide


def what_if(
    source: PathLike,
    *,
    model: PathLike,
    region: shapely.Geometry,
    keep: bool,
    encoder: str | None = None,
    slide_mpp: float | None = None,
    device: str = "auto",
    members: Sequence[int] | None = None,
    on_progress: OnProgress = ignore_progress,
) -> WhatIf:
    """Run the model again on the patches whose centres are in `region` (`keep`), or on the rest.

    `region` is in level-0 pixels, and may cross itself as a hand-drawn line does.
    """
    bag, ensemble = bag_and_model(
        source,
        model=model,
        encoder=encoder,
        slide_mpp=slide_mpp,
        device=device,
        members=members,
        on_progress=on_progress,
    )
    assert ensemble is not None
    if bag.grid is None:
        raise UsageError(
            f"{source}: has no coordinates, so a region cannot be placed on it. "
            "Give the .h5 file that has them, or the slide."
        )
    area = shapely.make_valid(region, method="structure", keep_collapsed=False)
    shapely.prepare(area)
    in_region = shapely.intersects_xy(area, bag.grid.coords_xy_px + bag.grid.side_px / 2)
    if not in_region.any():
        raise UsageError(
            f"{source}: the region holds no patch's centre. Draw a larger one, on the tissue."
        )
    if in_region.all() and not keep:
        raise UsageError(
            f"{source}: the region holds all of the tissue, so nothing is left without it. "
            "Draw a smaller one."
        )
    return WhatIf(
        outputs=ensemble.outputs(bag.take(in_region == keep), on_progress),
        keep=keep,
        n_in_region=int(in_region.sum()),
        n_patches=len(bag),
    )
