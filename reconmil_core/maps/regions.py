"""Neighbouring hot patches, merged into outlines."""

from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage

from reconmil_core.maps.prediction import Prediction
from reconmil_core.slides.geometry import PatchGrid


@dataclass(frozen=True)
class Outlines:
    polygons: list[shapely.Polygon]  # level-0 pixels, with holes; the highest peak first
    areas_mm2: list[float] | None  # of each polygon; None where the scale is unknown
    n_regions: int  # this and the total count the regions that were left out too
    total_mm2: float | None


def area_in_words(area_mm2: float) -> str:
    """Two figures: a patch more or less would change a third."""
    return f"{area_mm2:,.0f} mm²" if area_mm2 >= 9.95 else f"{area_mm2:#.2g} mm²"


def hot_regions(
    prediction: Prediction, name: str, threshold: float, *, at_most: int | None = None
) -> list[shapely.Polygon]:
    """Where the shown map exceeds `threshold`: level-0 outlines with holes, highest peak first.

    Patches that share only a corner are separate regions.
    """
    grid = prediction.grid
    if grid is None:
        return []
    return outline(grid, grid.raster(prediction.shown(name)), threshold, at_most).polygons


def outline(grid: PatchGrid, raster: NDArray, threshold: float, at_most: int | None) -> Outlines:
    is_hot = raster > threshold
    labels, n_regions = ndimage.label(is_hot)
    peaks = np.full(n_regions + 1, -np.inf, raster.dtype)
    np.maximum.at(peaks, labels[is_hot], raster[is_hot])
    kept = (np.argsort(-peaks[1:], kind="stable")[:at_most] + 1).tolist()
    is_kept = np.isin(np.arange(n_regions + 1), kept)[labels]

    edges_rc = np.concatenate([_row_edges_rc(is_kept), _row_edges_rc(is_kept.T)[..., ::-1]])
    edges = shapely.linestrings(grid.xy_px_from_cell(edges_rc))
    faces = shapely.get_parts(shapely.polygonize(edges))  # the regions, and their holes too
    inside_rc = grid.cell_rc_from_px(shapely.get_coordinates(shapely.point_on_surface(faces)))
    face_of_label = dict(zip(labels[tuple(inside_rc.T)].tolist(), faces, strict=True))
    polygons = [face_of_label[label] for label in kept]
    um_per_px = grid.um_per_px if grid.is_level0 else 1.0
    if um_per_px is None:
        return Outlines(polygons, None, n_regions, None)
    mm2_per_px2 = (um_per_px / 1000) ** 2
    total_mm2 = float(np.count_nonzero(is_hot) * grid.cell_px**2 * mm2_per_px2)
    return Outlines(polygons, [each.area * mm2_per_px2 for each in polygons], n_regions, total_mm2)


def _row_edges_rc(mask: NDArray[np.bool_]) -> NDArray[np.intp]:
    """(edges, 2 ends, row and column): the horizontal parts of the outline, corner to corner."""
    side = np.diff(np.pad(mask, 1).view(np.int8), axis=0)  # 1: hot below; -1: hot above
    turns = side[:, 1:] != side[:, :-1]
    starts = np.argwhere(turns & (side[:, 1:] != 0))
    ends = np.argwhere(turns & (side[:, :-1] != 0))
    return np.stack([starts, ends], axis=1)
