import numpy as np
import pytest
import tifffile
from PIL import Image

from reconmil_core.base.errors import SlideError
from reconmil_core.slides import image_source
from reconmil_core.slides.geometry import Box
from reconmil_core.slides.slide import Slide
from tests.fake_slides import tissue_image, write_dicom, write_slide

RGB = tissue_image(0, (600, 520))
WHOLE = Box(0, 0, 600, 520)


def assert_refused(path, cause):
    with pytest.raises(SlideError, match=cause) as caught:
        Slide(path)
    assert str(caught.value).startswith(f"{path}: ")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.svs", None, "no such file"),
        ("a.svs", b"", "empty"),
        ("a.svs", b"<html>Not found</html>", "not a slide"),
        ("a.svs", b"II*\0" + bytes(range(200)), "damaged"),
        ("a.dcm", bytes(128) + b"DICM" + bytes(50), "damaged"),
        ("a.vsi", b"II*\0", "Olympus VSI.*QuPath"),
        ("a.iSyntax", b"<Data", "iSyntax"),
    ],
)
def test_bad_files(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    assert_refused(tmp_path / name, cause)


def test_a_folder(tmp_path):
    assert_refused(tmp_path, "folder")


@pytest.mark.parametrize("bounds", [None, (64, 64)])
@pytest.mark.parametrize("share", [0.0001, 0.001, 0.3, 0.8, 0.99])
def test_a_truncated_slide(tmp_path, share, bounds):
    path = write_slide(tmp_path / "a.svs", RGB, compression="jpeg", bounds=bounds)
    content = path.read_bytes()
    path.write_bytes(content[: int(share * len(content))])
    assert_refused(path, "cut short")


@pytest.mark.parametrize(("tag", "value"), [("TileWidth", 2**24), ("ImageLength", 60_000)])
def test_a_header_that_contradicts_its_tiles(tmp_path, tag, value):
    path = write_slide(tmp_path / "a.svs", RGB)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages.first.tags[tag].overwrite(value)
    assert_refused(path, "damaged")


def test_a_mirax_preview_does_not_pass_for_its_slide(tmp_path):
    path = tmp_path / "a.mrxs"
    Image.fromarray(RGB).save(path, "JPEG")
    assert_refused(path, "folder 'a' beside it")
    (tmp_path / "a").mkdir()
    (tmp_path / "a/Slidedat.ini").write_text("[GENERAL]")
    assert_refused(path, "cannot be opened")


@pytest.mark.parametrize("tile", [None, (128, 128)])
@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_fluorescence(tmp_path, tile, dtype):
    channels = RGB.transpose(2, 0, 1).astype(dtype)
    tifffile.imwrite(tmp_path / "a.ome.tif", channels, tile=tile, photometric="minisblack")
    assert_refused(tmp_path / "a.ome.tif", "fluorescence.*export it as RGB")


def test_a_preview_in_front_is_not_taken_for_the_slide(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(RGB[:50, :50])
        tiff.write(RGB, tile=(128, 128))
    assert_refused(tmp_path / "a.tif", "label or a preview")


@pytest.mark.parametrize("name", ["région 1.png", "a.JPG", "a.tif"])
def test_plain_regions(tmp_path, name):
    Image.fromarray(RGB).save(tmp_path / name, dpi=(72, 72))
    with Slide(tmp_path / name, um_per_px=0.25) as slide:
        assert (slide.slide_id, slide.um_per_px) == (name[:-4], 0.25)
        np.testing.assert_array_equal(slide.read(0, WHOLE), Image.open(tmp_path / name))


def test_transparency_is_white_not_black(tmp_path):
    rgba = np.dstack([RGB, np.full(RGB.shape[:2], 255, np.uint8)])
    rgba[:100] = 0
    Image.fromarray(rgba).save(tmp_path / "a.png")
    tifffile.imwrite(tmp_path / "a.tif", rgba, tile=(128, 128), photometric="rgb")
    for name in ("a.png", "a.tif"):
        with Slide(tmp_path / name) as slide:
            pixels = slide.read(0, WHOLE)
        assert (pixels[:100] == 255).all()
        np.testing.assert_array_equal(pixels[100:], RGB[100:])


def test_a_region_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(image_source, "MAX_PIXELS", 1000)
    Image.fromarray(RGB).save(tmp_path / "a.jpg")
    assert_refused(tmp_path / "a.jpg", "megapixels.*vips")


def test_ome_tiff_gives_its_scale_and_its_pyramid(tmp_path):
    scale = {f"PhysicalSize{axis}": 250 for axis in "XY"}
    scale |= {f"PhysicalSize{axis}Unit": "nm" for axis in "XY"}
    options = {"tile": (128, 128), "compression": "zlib", "photometric": "rgb"}
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as tiff:
        tiff.write(RGB, subifds=2, metadata=scale, **options)
        for step in (2, 4):
            tiff.write(RGB[::step, ::step], subfiletype=1, **options)
    with Slide(tmp_path / "a.ome.tif") as slide:
        assert (slide.slide_id, slide.um_per_px) == ("a", 0.25)
        assert [level.downsample for level in slide.levels] == [1, 2, 4]
        np.testing.assert_array_equal(slide.read(0, WHOLE), RGB)
        np.testing.assert_array_equal(slide.read(2, Box(0, 0, 150, 130)), RGB[::4, ::4])


def test_any_member_opens_a_dicom_series(tmp_path):
    for path in write_dicom(tmp_path / "case 7", RGB):
        with Slide(path) as slide:
            assert (slide.slide_id, slide.canvas_xy_px) == ("case 7", (600, 520))
