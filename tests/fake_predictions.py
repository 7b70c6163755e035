"""Predictions, and slides with a marker under their one hot patch."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from reconmil_core.maps.prediction import Prediction
from reconmil_core.slides.geometry import Box, PatchGrid
from tests.fake_slides import write_slide

TISSUE_RGB = (230, 170, 205)
MARKER_RGB = (0, 0, 0)
LIMITS = {
    "attention": (0.0, 2.0),
    "gate": (0.3, 0.7),
    "score": (-3.0, 3.0),
    "evidence": (-10.0, 10.0),
    "unfamiliar": (1.0, 3.0),
    "disagreement": (0.0, 1.0),
}


def lattice(n_columns, n_rows, *, side_px=256, corner_xy_px=(0, 0), **fields):
    """A full rectangle of patches, in row order."""
    cells_xy = np.argwhere(np.ones((n_rows, n_columns)))[:, ::-1]
    fields = {"um_per_px": 0.5, **fields}
    return PatchGrid(coords_xy_px=cells_xy * side_px + corner_xy_px, side_px=side_px, **fields)


def fake_prediction(grid, heat=None, *, classes=("normal", "tumour"), **fields):
    """Every map. `heat` is 0 (transparent) to 1 (hottest) for each patch; by default, noise.

    The last class is the hot one. `classes=("risk",)` gives a survival model's prediction.
    """
    if heat is None:
        heat = np.random.default_rng(0).random(12 if grid is None else len(grid))
    heat = np.asarray(heat, np.float32)
    attention = np.exp(5 * heat) / np.exp(5 * heat).sum()
    scores = {name: 3 * heat * (1 if name == classes[-1] else -1) for name in classes}
    maps = {
        "attention": attention,
        "gate": 0.5 + 0.2 * heat,
        **{f"score/{name}": score for name, score in scores.items()},
        **{f"evidence/{name}": score * attention for name, score in scores.items()},
        "unfamiliar": 1 + 2 * heat,
        "disagreement": heat,
    }
    shares = np.arange(1, len(classes) + 1) / sum(range(len(classes) + 1))
    outputs = {f"p_{name}": share for name, share in zip(classes, shares.tolist(), strict=True)}
    defaults = {
        "slide_id": "slide",
        "outputs": {"risk": 0.25} if classes == ("risk",) else outputs,
        "limits": {name: LIMITS[name.partition("/")[0]] for name in maps},
    }
    return Prediction(maps=maps, grid=grid, **defaults | fields)


@dataclass(frozen=True, kw_only=True)
class MarkerCase:
    um_per_px: float = 0.5
    side_px: int = 256
    size_xy_px: tuple[int, int] = (2048, 1280)  # of the scanned area
    downsamples: tuple[float, ...] = (1, 4)
    bounds_xy_px: tuple[int, int] | None = None
    offset_xy_px: tuple[int, int] = (0, 0)  # of the first patch, from the scanned area's corner


MARKER_CASES = {
    "20x": MarkerCase(),
    "40x": MarkerCase(um_per_px=0.25, side_px=512, size_xy_px=(4096, 2048), downsamples=(1, 2, 8)),
    "bounds": MarkerCase(bounds_xy_px=(1003, 517)),
    # Wide enough that figures are drawn from the second level.
    "fractional": MarkerCase(size_xy_px=(4803, 1101), downsamples=(1, 2.5, 8)),
    "odd": MarkerCase(
        um_per_px=0.265,
        side_px=483,
        size_xy_px=(3603, 2202),
        bounds_xy_px=(301, 77),
        offset_xy_px=(131, 45),
    ),
}


@dataclass(frozen=True)
class MarkerSlide:
    path: Path
    prediction: Prediction  # transparent everywhere, but hottest on the marker
    marker_px: Box  # exactly one patch, in level-0 pixels from the canvas's corner
    bounds_px: Box


def marker_slide(folder, case_name):
    """Plain pink tissue with one black patch, off every axis of symmetry."""
    case = MARKER_CASES[case_name]
    side, (width, height) = case.side_px, case.size_xy_px
    n_columns, n_rows = np.subtract(case.size_xy_px, case.offset_xy_px) // side
    column, row = n_columns - 2, 1
    x, y = case.offset_xy_px[0] + column * side, case.offset_xy_px[1] + row * side
    rgb = np.empty((height, width, 3), np.uint8)
    rgb[:] = TISSUE_RGB
    rgb[y : y + side, x : x + side] = MARKER_RGB
    path = write_slide(
        Path(folder) / f"{case_name}.tiff",
        rgb,
        um_per_px=case.um_per_px,
        downsamples=case.downsamples,
        bounds=case.bounds_xy_px,
    )
    bounds = Box(*(case.bounds_xy_px or (0, 0)), width, height)
    grid = lattice(
        n_columns,
        n_rows,
        side_px=side,
        corner_xy_px=np.add(bounds[:2], case.offset_xy_px),
        um_per_px=case.um_per_px,
        bounds_px=bounds,
    )
    heat = np.arange(len(grid)) == row * n_columns + column
    marker = Box(int(bounds.x + x), int(bounds.y + y), side, side)
    return MarkerSlide(path, fake_prediction(grid, heat, slide_id=case_name), marker, bounds)
