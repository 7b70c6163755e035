"""Maps that need no trained model: tissue like a chosen patch, and clusters of tissue."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from reconmil_core.bags.bag import FeatureBag
from reconmil_core.base.errors import UsageError
from reconmil_core.base.progress import OnProgress, Progress, ignore_progress
from reconmil_core.jobs.analyze import bag_and_model
from reconmil_core.jobs.inputs import PathLike
from reconmil_core.maps.likeness import cluster, embed
from reconmil_core.maps.lookup import PatchLookup
from reconmil_core.maps.prediction import Prediction
from reconmil_core.maps.scales import CLUSTER_LIMITS, N_CLUSTERS
from reconmil_core.slides.discovery import slide_id

SIMILAR_LIMITS = (0.2, 0.8)


def similar(
    source: PathLike,
    *,
    xy_px: tuple[float, float],
    model: PathLike | None = None,
    encoder: str | None = None,
    slide_mpp: float | None = None,
    device: str = "auto",
    on_progress: OnProgress = ignore_progress,
) -> Prediction:
    """The map "similar", to the patch under a level-0 point. A `model` only names the encoder."""
    bag = _placed_bag(source, model, encoder, slide_mpp, device, on_progress)
    assert bag.grid is not None
    if (patch := PatchLookup(bag.grid).patch_at(xy_px)) is None:
        raise UsageError(
            f"{source}: has no patch at ({xy_px[0]:.0f}, {xy_px[1]:.0f}). "
            "Choose a point on the tissue."
        )
    points = embed(bag.features)
    return _with_map(source, bag, "similar", points @ points[patch], SIMILAR_LIMITS)


def clusters(
    source: PathLike,
    *,
    model: PathLike | None = None,
    encoder: str | None = None,
    slide_mpp: float | None = None,
    device: str = "auto",
    on_progress: OnProgress = ignore_progress,
) -> Prediction:
    """The map "clusters", in which 1 is the largest. A `model` only names the encoder."""
    bag = _placed_bag(source, model, encoder, slide_mpp, device, on_progress)
    numbers = cluster(embed(bag.features), N_CLUSTERS) + 1
    return _with_map(source, bag, "clusters", numbers, CLUSTER_LIMITS)


def _placed_bag(
    source: PathLike,
    model: PathLike | None,
    encoder: str | None,
    slide_mpp: float | None,
    device: str,
    on_progress: OnProgress,
) -> FeatureBag:
    bag, _ = bag_and_model(
        source,
        model=model,
        encoder=encoder,
        slide_mpp=slide_mpp,
        device=device,
        on_progress=on_progress,
    )
    if bag.grid is None:
        raise UsageError(
            f"{source}: has no coordinates, so no map can be drawn. "
            "Give the .h5 file that has them, or the slide."
        )
    on_progress(Progress("Comparing patches"))
    return bag.in_canonical_order()


def _with_map(
    source: PathLike, bag: FeatureBag, name: str, values: NDArray, limits: tuple[float, float]
) -> Prediction:
    return Prediction(
        slide_id=slide_id(Path(source)),
        outputs={},
        maps={name: values.astype(np.float32)},
        limits={name: limits},
        grid=bag.grid,
        n_unreadable=bag.n_unreadable,
    )
