"""Flags a slide that is far from the training cohort, by the median of its `unfamiliar` map."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

N_DEVIATIONS = 3.0
# Few slides say little about their own spread, so they are pooled with an assumed one.
ASSUMED_LOG_SPREAD = 0.2
ASSUMED_SLIDES = 3
LEAST_RATIO = 1.2  # however alike the cohort's slides are

WARNING = (
    "This slide looks unlike the model's training slides (perhaps another stain, organ or scale), "
    "so its prediction may be wrong."
)


def fit_unfamiliar_limit(medians: Sequence[float], *, held_out: bool) -> float:
    """From slides' medians. Slides that were trained on give a centre, but no honest spread."""
    logs = np.log(np.maximum(medians, 1e-12))
    n_slides = len(logs) if held_out else 1
    squares = np.square(logs - logs.mean()).sum() if held_out else 0.0
    variance = (squares + ASSUMED_SLIDES * ASSUMED_LOG_SPREAD**2) / (n_slides - 1 + ASSUMED_SLIDES)
    ratio = np.exp(N_DEVIATIONS * np.sqrt(variance * (1 + 1 / n_slides)))
    return float(np.exp(logs.mean()) * max(ratio, LEAST_RATIO))


def shift_warning(unfamiliar: NDArray[np.float32], limit: float | None) -> str | None:
    # Written so that an error too large to be a number is flagged too.
    return None if limit is None or np.median(unfamiliar) <= limit else WARNING
