"""Direct decoding must give OpenSlide's pixels, for every layout that it takes on."""

import io

import numpy as np
import pytest
import tifffile
from PIL import Image

from reconmil_core.slides.geometry import Box
from reconmil_core.slides.openslide_source import OpenSlideSource
from reconmil_core.slides.slide import Slide
from reconmil_core.slides.source import UnreadableRegionError
from tests.fake_slides import corrupt_tile, openslide_pixels, tissue_image, write_slide

RGB = tissue_image(0, (600, 520))


def assert_decoded_directly_like_openslide(path, monkeypatch):
    monkeypatch.delattr(OpenSlideSource, "read")
    with Slide(path) as slide:
        for number, level in enumerate(slide.levels):
            expected = openslide_pixels(path, number, (0, 0), level.size_xy)
            np.testing.assert_array_equal(slide.read(number, Box(0, 0, *level.size_xy)), expected)


@pytest.mark.parametrize("name", ["a.svs", "a.tif"])
@pytest.mark.parametrize("compression", ["jpeg", "jpeg-rgb", "deflate", "lzw", None])
def test_common_codecs(tmp_path, monkeypatch, name, compression):
    path = write_slide(tmp_path / name, RGB, tile_px=160, compression=compression)
    assert_decoded_directly_like_openslide(path, monkeypatch)


def test_aperio_jpeg2000(tmp_path, monkeypatch):
    path = write_slide(tmp_path / "a.svs", RGB, compression="jpeg2000")
    assert_decoded_directly_like_openslide(path, monkeypatch)


@pytest.mark.parametrize("subsampling", [(1, 1), (2, 1)])
def test_other_chroma_subsamplings(tmp_path, monkeypatch, subsampling):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, RGB, tile=(128, 256), compression="jpeg", subsampling=subsampling)
    assert_decoded_directly_like_openslide(path, monkeypatch)


def test_shared_tables_and_a_colour_space_that_only_the_tag_knows(tmp_path, monkeypatch):
    """As Aperio writes them: RGB components in a stream that looks like YCbCr."""
    tile = Image.frombytes("YCbCr", (256, 256), RGB[:256, :256].tobytes())
    tables, data = io.BytesIO(), io.BytesIO()
    tile.save(tables, "JPEG", subsampling=0, streamtype=1)
    tile.save(data, "JPEG", subsampling=0, streamtype=2)
    path = tmp_path / "a.svs"
    tifffile.imwrite(
        path,
        iter([data.getvalue()]),
        shape=(256, 256, 3),
        dtype="u1",
        tile=(256, 256),
        compression="jpeg",
        photometric="rgb",
        compressionargs={"outcolorspace": "rgb"},
        subsampling=(1, 1),
        jpegtables=tables.getvalue(),
        description="Aperio",
        metadata=None,
    )
    assert_decoded_directly_like_openslide(path, monkeypatch)
    with Slide(path) as slide:
        assert np.abs(slide.read(0, Box(0, 0, 256, 256)) - RGB[:256, :256].astype(int)).mean() < 4


def test_missing_tiles_are_background(tmp_path, monkeypatch):
    path = write_slide(tmp_path / "a.tif", RGB, missing_tiles=[(0, 1), (1, 1)])
    assert_decoded_directly_like_openslide(path, monkeypatch)
    with Slide(path) as slide:
        assert (slide.read(0, Box(256, 0, 256, 512)) == 255).all()


@pytest.mark.parametrize(
    "options", [{"compression": "jpeg2000-ycbcr"}, {"missing_tiles": [(1, 1)]}], ids=str
)
def test_what_openslide_treats_specially_is_left_to_it(tmp_path, options):
    path = write_slide(tmp_path / "a.svs", RGB, **options)
    with Slide(path) as slide:
        for number, level in enumerate(slide.levels):
            expected = openslide_pixels(path, number, (0, 0), level.size_xy)
            np.testing.assert_array_equal(slide.read(number, Box(0, 0, *level.size_xy)), expected)


@pytest.mark.parametrize(
    ("compression", "bounds"), [("jpeg", None), ("deflate", None), ("jpeg", (0, 0))], ids=str
)
def test_a_damaged_tile_fails_alone(tmp_path, compression, bounds):
    path = write_slide(tmp_path / "a.tif", RGB, compression=compression, bounds=bounds)
    expected = openslide_pixels(path, 0, (0, 0), (600, 256))
    corrupt_tile(path, 1, 1)
    with Slide(path) as slide:
        with pytest.raises(UnreadableRegionError, match=r"a\.tif.*x=256, y=256"):
            slide.read(0, Box(300, 300, 10, 10))
        np.testing.assert_array_equal(slide.read(0, Box(0, 0, 600, 256)), expected)
