"""What every annotation format shares: the region, mending its outline, and the limits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray

UNCLASSIFIED = "Unclassified"

MAX_FILE_BYTES = 100_000_000
MAX_VERTICES = 2_000_000
MAX_COORDINATE_PX = 1e9
MAX_XML_DEPTH = 32
# Mending costs the square of this ratio: an outline's length over its box's diagonal.
MAX_TANGLE = 200
TOO_MANY_VERTICES = f"it has more than {MAX_VERTICES:,} vertices"

Area: TypeAlias = shapely.Polygon | shapely.MultiPolygon


@dataclass(frozen=True)
class Region:
    name: str
    polygon: Area  # level-0 px from the canvas's corner


def tidy_name(name: object) -> str:
    return "" if name is None else " ".join(str(name).split())


class Outliner:
    """Turns one file's vertices into valid polygons. Raises ValueError with the cause."""

    def __init__(self) -> None:
        self._n_vertices = 0

    def ring(self, vertices: ArrayLike) -> NDArray[np.float64]:
        """(V, 2), without any z."""
        try:
            xy_px = np.asarray(vertices, float)
        except (ValueError, TypeError, OverflowError) as error:
            raise ValueError(f"a vertex is not a pair of numbers ({error!s:.80})") from error
        if not xy_px.size:
            return np.empty((0, 2))
        if xy_px.ndim != 2 or xy_px.shape[1] < 2:
            raise ValueError("a vertex is not a pair of numbers")
        if not (np.abs(xy_px[:, :2]) <= MAX_COORDINATE_PX).all():
            raise ValueError(f"a coordinate is missing, or beyond {MAX_COORDINATE_PX:,.0f} pixels")
        self._n_vertices += len(xy_px)
        if self._n_vertices > MAX_VERTICES:
            raise ValueError(TOO_MANY_VERTICES)
        return xy_px[:, :2]

    def polygon(self, rings: Sequence[ArrayLike]) -> Area:
        """From an outline and its holes, open or closed. Empty if they enclose nothing."""
        shell, *holes = [self.ring(ring) for ring in rings] or [self.ring(())]
        if len(shell) < 3:
            return shapely.Polygon()
        return mend(shapely.Polygon(shell, [hole for hole in holes if len(hole) >= 3]))


def mend(polygon: Area) -> Area:
    """Keep all that a self-crossing outline encloses, as the person who drew it meant."""
    if polygon.is_valid:
        return polygon
    left, top, right, bottom = polygon.bounds
    longest_px = shapely.length(shapely.get_rings(shapely.get_parts(polygon))).max()
    if longest_px > MAX_TANGLE * np.hypot(right - left, bottom - top):
        raise ValueError(f"the outline near ({left:.0f}, {top:.0f}) is too tangled to mend")
    mended = shapely.make_valid(polygon, method="structure", keep_collapsed=False)
    return mended if mended.area else shapely.Polygon()


def cut_holes(regions: Sequence[Region], holes: Sequence[Region]) -> list[Region]:
    """Cut each hole from the regions that it overlaps, but for islands that lie within it.

    A hole that overlaps none comes back as a region of its own.
    """
    if not holes:
        return list(regions)
    shapes = np.array([hole.polygon for hole in holes])
    tree, is_used, cut = shapely.STRtree(shapes), np.zeros(len(holes), bool), []
    for region in regions:
        near = tree.query(region.polygon, "intersects")
        near = near[~shapely.covers(shapes[near], region.polygon)]
        is_used[near] = True
        if len(near):
            region = Region(region.name, region.polygon - shapely.union_all(shapes[near]))
        cut.append(region)
    return cut + [hole for hole, used in zip(holes, is_used, strict=True) if not used]
