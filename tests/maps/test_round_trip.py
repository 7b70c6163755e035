"""Every export puts the hot patch on a marker that was drawn at known coordinates."""

import json
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import openslide
import pytest
import shapely
import tifffile
from PIL import Image

from reconmil_core.maps.export import FORMATS, write_exports
from reconmil_core.maps.file import read_maps, write_maps
from reconmil_core.slides.slide import Slide
from tests.fake_predictions import MARKER_CASES, TISSUE_RGB, marker_slide


@pytest.fixture(scope="module", params=MARKER_CASES)
def exported(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("marker")
    marked = marker_slide(folder, request.param)
    write_maps(folder / "maps.h5", replace(marked.prediction, slide_id="hot"))
    hot = read_maps(folder / "maps.h5")
    even = np.full(len(hot.grid), 1 / len(hot.grid), np.float32)
    cold = replace(hot, slide_id="cold", maps={**hot.maps, "attention": even})
    with Slide(marked.path) as slide:
        write_exports(hot, slide, folder, maps=["attention"], formats=FORMATS)
        write_exports(cold, slide, folder, maps=["attention"], formats=["png"])
    return marked, folder


def box_of(mask):
    """(left, top, right, bottom) of a mask that must be one full rectangle."""
    left, top, right, bottom = Image.fromarray(mask).getbbox()
    assert mask[top + 1 : bottom - 1, left + 1 : right - 1].all()
    return np.array([left, top, right, bottom])


def corners(box):
    return np.array([box.x, box.y, box.x + box.width, box.y + box.height])


def panel_rows(figure):
    is_tissue = (figure == TISSUE_RGB).all(axis=-1)
    rows = np.flatnonzero(is_tissue.any(axis=1))
    return slice(rows[0], rows[-1] + 1)


def test_the_figure_covers_the_marker_and_nothing_else(exported):
    _, folder = exported
    hot, cold = (np.array(Image.open(folder / f"{name}.attention.png")) for name in ("hot", "cold"))
    rows = panel_rows(cold)
    marker = box_of(cold[rows, :, 0] < TISSUE_RGB[0] / 2)
    coloured = box_of((hot[rows] != cold[rows]).any(axis=-1))
    assert np.abs(coloured - marker).max() <= 1


def test_the_scale_bar_is_as_long_as_it_says(exported):
    marked, folder = exported
    figure = np.array(Image.open(folder / "cold.attention.png"))
    rows = panel_rows(figure)
    left, _, right, _ = box_of(figure[rows, :, 0] < TISSUE_RGB[0] / 2)
    bar_left, _, bar_right, _ = box_of(~figure[rows.stop :].any(axis=-1))
    bar_um = (bar_right - bar_left) / (right - left) * marked.prediction.grid.side_um
    stated_um = 500 if marked.bounds_px.width == 4803 else 200
    assert bar_um == pytest.approx(stated_um, rel=0.015)


def test_the_ome_tiff_covers_the_marker_at_every_level(exported):
    marked, folder = exported
    um_per_px = marked.prediction.grid.um_per_px
    with tifffile.TiffFile(folder / "hot.attention.ome.tif") as tiff:
        levels = [level.asarray() for level in tiff.series[0].levels]
        pixels = ElementTree.fromstring(tiff.ome_metadata).find(".//{*}Pixels")
    plane = pixels.find("{*}Plane")
    pixel_px = np.array([float(pixels.get(f"PhysicalSize{axis}")) for axis in "XY"]) / um_per_px
    corner_px = np.array([float(plane.get(f"Position{axis}")) for axis in "XY"]) / um_per_px
    span_px = pixel_px * levels[0].shape[1::-1]

    assert np.abs(corner_px - marked.bounds_px[:2]).max() <= 0.5
    assert (np.abs(span_px - marked.bounds_px[2:]) < pixel_px).all()
    assert len(levels) > 2
    for level in levels:
        level_px = np.tile(span_px / level.shape[1::-1], 2)
        found_px = box_of(level[..., 3] > 0) * level_px + np.tile(corner_px, 2)
        tolerance_px = 1e-3 if level is levels[0] else level_px / 2 + 1e-3
        assert (np.abs(found_px - corners(marked.marker_px)) <= tolerance_px).all()


def test_the_geojson_outlines_the_marker_as_qupath_counts(exported):
    marked, folder = exported
    features = json.loads((folder / "hot.geojson").read_bytes())["features"]
    (region,) = (f for f in features if f["properties"]["objectType"] == "annotation")
    tile = max(features, key=lambda f: f["properties"]["measurements"].get("attention", 0))
    with openslide.OpenSlide(marked.path) as slide:
        offset = [int(slide.properties.get(f"openslide.bounds-{axis}", 0)) for axis in "xy"]
        for feature in (region, tile):
            outline = shapely.geometry.shape(feature["geometry"])
            x, y, right, bottom = (np.array(outline.bounds) + offset * 2).astype(int).tolist()
            around = slide.read_region((x - 5, y - 5), 0, (right - x + 10, bottom - y + 10))
            is_marker = np.array(around)[..., 0] == 0
            assert box_of(is_marker).tolist() == [5, 5, right - x + 5, bottom - y + 5]
            assert outline.area == is_marker.sum()


def test_the_contact_sheet_leads_with_the_marker(exported):
    _, folder = exported
    sheet = np.array(Image.open(folder / "hot.patches.png"))
    is_dark = sheet[..., 0] < 20  # darker than the text
    left, top, right, bottom = box_of(is_dark)
    # Resampling blends the outermost pixels with their neighbours beyond the patch.
    assert 254 <= right - left <= 256 and 254 <= bottom - top <= 256
    is_tissue = (sheet == TISSUE_RGB).all(axis=-1)
    first_left, _, _, last_bottom = Image.fromarray(is_tissue).getbbox()
    assert abs(left - first_left) <= 1 and abs(bottom - last_bottom) <= 1  # first, in the last row
