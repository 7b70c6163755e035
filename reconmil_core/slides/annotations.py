"""Read regions from annotation files, and write those drawn in the viewer."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import shapely

from reconmil_core.base.errors import AnnotationError
from reconmil_core.base.files import write_atomically
from reconmil_core.slides.annotation_geojson import format_geojson, parse_geojson
from reconmil_core.slides.annotation_shapes import (
    MAX_FILE_BYTES,
    MAX_VERTICES,
    TOO_MANY_VERTICES,
    UNCLASSIFIED,
    Region,
    mend,
)
from reconmil_core.slides.annotation_xml import parse_xml
from reconmil_core.slides.geometry import Box, bounds_xy_from_px, xy_px_from_bounds

__all__ = ["ANNOTATION_SUFFIXES", "UNCLASSIFIED", "Region", "read_regions", "write_regions"]

_GEOJSON_SUFFIXES = (".geojson", ".json")
ANNOTATION_SUFFIXES = (*_GEOJSON_SUFFIXES, ".xml", ".annotations")  # the last is HALO's


def read_regions(path: Path, bounds_px: Box | None) -> list[Region]:
    """The file's areas as valid polygons. `bounds_px` is the slide's, where it has bounds."""
    suffix = path.suffix.lower()
    if suffix not in ANNOTATION_SUFFIXES:
        raise AnnotationError(
            f"{path}: not an annotation file ({', '.join(ANNOTATION_SUFFIXES)}). "
            "Export the regions as GeoJSON from QuPath, or as XML from ASAP, ImageScope or HALO."
        )
    try:
        content = _content(path)
        if suffix in _GEOJSON_SUFFIXES:
            regions = _moved(parse_geojson(content), xy_px_from_bounds, bounds_px)
        else:
            regions = parse_xml(content)
    except OSError as error:
        raise AnnotationError(
            f"{path}: cannot be opened ({error.strerror}). Check the path and its permissions."
        ) from error
    except (ValueError, shapely.errors.ShapelyError) as error:
        raise AnnotationError(
            f"{path}: cannot be read as annotations: {error}. "
            "Export the drawn regions again, without cells or other detections."
        ) from error
    return [region for region in regions if not region.polygon.is_empty]


def write_regions(path: Path, regions: Sequence[Region], bounds_px: Box | None) -> None:
    """Write GeoJSON that QuPath imports. QuPath refuses self-crossing outlines, so mend them."""
    try:
        mended = [Region(region.name, mend(region.polygon)) for region in regions]
    except ValueError as error:
        raise AnnotationError(f"{path}: cannot be written: {error}. Draw it again.") from error
    areas = [region for region in mended if not region.polygon.is_empty]
    write_atomically(path, format_geojson(_moved(areas, bounds_xy_from_px, bounds_px)))


def _content(path: Path) -> bytes:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"it is larger than {MAX_FILE_BYTES // 10**6} MB")
    content = path.read_bytes()
    if not content.strip():
        raise ValueError("it is empty")
    # Each vertex opens a list or an element. Counting those spares parsing gigabytes of objects.
    if content.count(b"[") + content.count(b"<") > 2 * MAX_VERTICES:
        raise ValueError(TOO_MANY_VERTICES)
    return content


def _moved(regions: list[Region], convert: Callable, bounds_px: Box | None) -> list[Region]:
    if bounds_px is None:
        return regions
    move = partial(convert, bounds_px=bounds_px)
    # Rounding can make a mended outline cross itself again.
    return [Region(one.name, mend(shapely.transform(one.polygon, move))) for one in regions]
