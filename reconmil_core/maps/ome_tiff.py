"""A map as a tiled, pyramidal RGBA OME-TIFF that covers the slide's scanned area."""

import math
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from reconmil_core.base.files import atomic_path
from reconmil_core.maps.overlay import Overlay, pixel_centres_px
from reconmil_core.maps.scales import style_of
from reconmil_core.slides.discovery import OVERLAY_SOFTWARE
from reconmil_core.slides.geometry import Box, PatchGrid

TILE = 256
PIXEL_BUDGET = 6_000_000  # of the finest level, unless one pixel a cell is already more


def scanned_box_px(grid: PatchGrid) -> Box:
    """As much as is known: the bounds, the canvas, or from the origin to the last patch."""
    x, y, width, height = grid.extent_px
    return grid.bounds_px or Box(0, 0, *(grid.canvas_xy_px or (x + width, y + height)))


def write_ome_tiff(path: Path, overlay: Overlay) -> None:
    grid = overlay.grid
    box = scanned_box_px(grid)
    pixel_px, corner_xy_px = _fit_pixels_to_cells(grid, box)
    far_xy_px = np.add(box[:2], box[2:])
    size_xy = np.ceil(((far_xy_px - corner_xy_px) / pixel_px).round(6)).astype(int)
    span_xy_px = size_xy * pixel_px
    n_halvings = max(math.ceil(math.log2(size_xy.max() / TILE)), 0)
    metadata = _metadata(path, overlay, pixel_px, corner_xy_px)
    with atomic_path(path) as partial, tifffile.TiffWriter(partial, ome=True) as tiff:
        for level in range(n_halvings + 1):
            level_xy = np.ceil(size_xy / 2**level).astype(int)
            xs_px, ys_px = map(pixel_centres_px, corner_xy_px, span_xy_px, level_xy)
            options: dict[str, Any] = {"subfiletype": 1, "metadata": None}
            if level == 0:
                options = {"subifds": n_halvings, "metadata": metadata}
            if grid.um_per_px is not None:
                per_cm = level_xy / (span_xy_px * grid.um_per_px) * 1e4
                options |= {"resolution": tuple(per_cm), "resolutionunit": "CENTIMETER"}
            tiff.write(
                _tiles(overlay, xs_px, ys_px),
                shape=(len(ys_px), len(xs_px), 4),
                dtype=np.uint8,
                photometric="rgb",
                extrasamples=["unassalpha"],
                tile=(TILE, TILE),
                compression="zlib",
                compressionargs={"level": 1},
                maxworkers=1,
                software=OVERLAY_SOFTWARE,
                **options,
            )


def _fit_pixels_to_cells(grid: PatchGrid, box: Box) -> tuple[float, NDArray[np.float64]]:
    """A pixel's side and the image's corner, such that cell edges are pixel edges.

    A cell is a whole number of pixels: the number that brings the corner nearest to the box's,
    and the largest such. Patches laid from the box's corner always bring it exactly there.
    """
    n_cells = box.width * box.height / grid.cell_px**2
    most = max(min(math.isqrt(int(PIXEL_BUDGET / n_cells)), math.ceil(grid.cell_px)), 1)
    sides_px = grid.cell_px / np.arange(most, 0, -1)[:, None]  # (candidates, 1)
    offset_xy_px = np.subtract(grid.extent_px[:2], box[:2])
    shifts_xy_px = (offset_xy_px - np.rint(offset_xy_px / sides_px) * sides_px).round(6)
    best = np.abs(shifts_xy_px).max(axis=1).argmin()
    return sides_px[best].item(), shifts_xy_px[best] + box[:2]


def _tiles(overlay: Overlay, xs_px: NDArray, ys_px: NDArray) -> Iterator[NDArray[np.uint8]]:
    for top in range(0, len(ys_px), TILE):
        band = overlay.sample(xs_px, ys_px[top : top + TILE])
        for left in range(0, len(xs_px), TILE):
            yield band[:, left : left + TILE]


def _metadata(
    path: Path, overlay: Overlay, pixel_px: float, corner_xy_px: NDArray
) -> dict[str, Any]:
    style, um_per_px = style_of(overlay.name), overlay.grid.um_per_px
    title = "".join(filter(str.isprintable, style.title))  # XML cannot hold control characters
    (x_px, y_px), (low, high) = corner_xy_px.tolist(), overlay.limits
    metadata: dict[str, Any] = {
        "axes": "YXS",
        # The default differs with each run, and holds the computer's network address.
        "UUID": uuid.uuid5(uuid.NAMESPACE_OID, f"{path.name!a} {overlay.digest()}").urn,
        "Name": title,
        "Description": f"{title}, from {low:g} to {high:g} ({style.unit}). "
        "For research use only, not for diagnosis.",
        "MapAnnotation": {
            "Namespace": "napari-reconmil",
            "level0_px_per_pixel": repr(pixel_px),
            "corner_x_level0_px": repr(x_px),
            "corner_y_level0_px": repr(y_px),
        },
    }
    if um_per_px is not None:
        plane: dict[str, Any] = {}
        for axis, corner_px in (("X", x_px), ("Y", y_px)):
            metadata[f"PhysicalSize{axis}"] = pixel_px * um_per_px
            metadata[f"PhysicalSize{axis}Unit"] = "µm"
            plane[f"Position{axis}"] = [corner_px * um_per_px]
            plane[f"Position{axis}Unit"] = ["µm"]
        metadata["Plane"] = plane
    return metadata
