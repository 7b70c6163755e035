import numpy as np
import openslide
import shapely

from reconmil_core.slides.slide import Slide
from reconmil_core.slides.synthetic import draw_slide, write_pyramid
from reconmil_core.slides.tiling import lay_grid
from tests.fake_slides import openslide_pixels


def test_the_lesion_is_where_the_written_slide_is_darkest(tmp_path):
    drawn = draw_slide(3, has_lesion=True)
    path = tmp_path / "a.svs"
    write_pyramid(path, drawn.rgb, um_per_px=0.5)
    assert openslide.OpenSlide(path).level_dimensions == ((3072, 2560), (768, 640))
    rgb = openslide_pixels(path, 0, (0, 0), (3072, 2560))
    assert np.abs(rgb[::5, ::5].astype(int) - drawn.rgb[::5, ::5]).mean() < 4

    with Slide(path) as slide:
        corners = lay_grid(slide, 128).coords_xy_px
    in_lesion = shapely.contains_xy(drawn.lesion, corners + 128)
    assert 65 <= len(corners) <= 85
    assert 7 <= in_lesion.sum() <= 13
    redness = [rgb[y : y + 256, x : x + 256, 0].mean() for x, y in corners]
    assert in_lesion[np.argsort(redness)[:6]].all()


def test_the_seed_alone_decides():
    a, again, b = (draw_slide(seed, has_lesion=True, size_xy_px=(600, 500)) for seed in (1, 1, 2))
    np.testing.assert_array_equal(a.rgb, again.rgb)
    assert a.lesion == again.lesion != b.lesion
    assert draw_slide(1, has_lesion=False, size_xy_px=(600, 500)).lesion.is_empty
