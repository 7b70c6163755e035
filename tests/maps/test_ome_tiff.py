import tracemalloc
from xml.etree import ElementTree

import numpy as np
import openslide
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from reconmil_core.maps import ome_tiff
from reconmil_core.maps.overlay import Overlay
from reconmil_core.maps.scales import colourise
from reconmil_core.slides.geometry import Box
from tests.fake_predictions import fake_prediction, lattice


def write(path, prediction, name="score/tumour"):
    ome_tiff.write_ome_tiff(path, Overlay(prediction, prediction.grid, name))
    return tifffile.TiffFile(path)


def placement(tiff):
    notes = {
        m.get("K"): m.text for m in ElementTree.fromstring(tiff.ome_metadata).iterfind(".//{*}M")
    }
    corner_px = np.array([float(notes[f"corner_{axis}_level0_px"]) for axis in "xy"])
    return float(notes["level0_px_per_pixel"]), corner_px


@settings(max_examples=25)
@given(
    side_px=st.sampled_from([224, 256, 483, 487, 512]),
    offset_xy_px=st.tuples(st.integers(0, 3000), st.integers(0, 3000)),
    on_lattice=st.booleans(),
)
def test_cell_edges_are_pixel_edges(tmp_path_factory, side_px, offset_xy_px, on_lattice):
    bounds = Box(700, 90, 9001, 7003)
    offset = np.array(offset_xy_px) // side_px * side_px if on_lattice else np.array(offset_xy_px)
    grid = lattice(3, 2, side_px=side_px, corner_xy_px=offset + bounds[:2], bounds_px=bounds)
    prediction = fake_prediction(grid, np.linspace(0.2, 1, 6))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ome_tiff, "PIXEL_BUDGET", 60_000)  # as coarse as a whole slide's
        with write(tmp_path_factory.getbasetemp() / "edges.ome.tif", prediction) as tiff:
            image, (pixel_px, corner_px) = tiff.asarray(), placement(tiff)

    assert np.abs(corner_px - bounds[:2]).max() <= (0 if on_lattice else pixel_px / 2)
    edges = np.append(grid.coords_xy_px[0] - corner_px, side_px) / pixel_px
    np.testing.assert_allclose(edges, edges.round(), atol=1e-5)
    left, top, side = edges.round().astype(int)
    cells = colourise(prediction.maps["score/tumour"].reshape(2, 3), "score/tumour", (-3, 3))
    expected = np.full_like(image, (255, 255, 255, 0))
    expected[top : top + 2 * side, left : left + 3 * side] = cells.repeat(side, 0).repeat(side, 1)
    np.testing.assert_array_equal(image, expected)


def test_a_whole_slide_is_a_tiled_pyramid_written_in_little_memory(tmp_path):
    grid = lattice(200, 150, um_per_px=0.25, side_px=512, canvas_xy_px=(204_800, 102_400))
    path, prediction = tmp_path / "a.ome.tif", fake_prediction(grid)
    tracemalloc.start()
    tiff = write(path, prediction)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    with tiff:
        levels = tiff.series[0].levels
        assert tiff.is_ome and tiff.pages.first.software == "napari-reconmil overlay"
        assert [level.shape[1] for level in levels] == [3200, 1600, 800, 400, 200]
        assert all(level.keyframe.is_tiled for level in levels)
        assert peak_bytes < levels[0].nbytes  # so the image is never whole in memory
    with openslide.OpenSlide(path) as image:
        assert float(image.properties["openslide.mpp-x"]) * 3200 == pytest.approx(204_800 * 0.25)


def test_an_unknown_scale_is_not_invented(tmp_path):
    grid = lattice(2, 2, corner_xy_px=(512, 256), um_per_px=None)
    with write(tmp_path / "a.ome.tif", fake_prediction(grid)) as tiff:
        assert "PhysicalSize" not in tiff.ome_metadata
        assert tiff.series[0].shape == (768, 1024, 4) and placement(tiff)[0] == 1


def test_a_class_name_stays_text(tmp_path):
    name = "<b>&amp; \"5 µm\" 'x' {0}\x01"
    prediction = fake_prediction(lattice(2, 2), classes=("normal", name))
    with write(tmp_path / "a.ome.tif", prediction, f"score/{name}") as tiff:
        image = ElementTree.fromstring(tiff.ome_metadata).find("{*}Image")
    assert image.get("Name") == f"Score: {name[:-1]}"
    assert image.find("{*}Description").text.startswith(f"Score: {name[:-1]}, from -3 to 3")
