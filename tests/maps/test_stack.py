from dataclasses import replace

import numpy as np
import pytest

from reconmil_core.base.errors import UsageError
from reconmil_core.maps.likeness import Likeness
from reconmil_core.maps.regions import area_in_words
from reconmil_core.maps.scales import in_words
from reconmil_core.maps.stack import MapStack
from tests.fake_predictions import fake_prediction, lattice

SCORE = "score/tumour"  # three times the heat, on a scale from -3 to 3


def stack_of(heat, **fields):
    stack, heat = MapStack(), np.array(heat)
    stack.set_prediction(fake_prediction(lattice(*heat.shape[::-1], **fields), heat.ravel()))
    return stack


@pytest.mark.parametrize(
    ("name", "is_left"),
    [(SCORE, [1, 0, 0, 0, 1]), ("gate", [1, 0, 0, 0, 1]), ("disagreement", [0, 0, 0, 0, 1])],
)
def test_a_threshold_hides_the_weak_part_of_each_side_of_a_scale(name, is_left):
    stack = stack_of([[-0.6, -0.4, 0, 0.4, 0.6]])
    cells = stack.picture(name, threshold=0.5).cells[0]
    assert np.isfinite(cells).tolist() == is_left
    assert np.isfinite(stack.picture(name).cells).all()
    (region,) = stack.outlines(name, threshold=0.5).polygons
    assert region.bounds == (1024, 0, 1280, 256)


@pytest.mark.parametrize("side_px", [200, 483])
def test_finer_patches_replace_their_own_region_alone(side_px):
    stack = stack_of(np.full((3, 4), 0.1), side_px=side_px, corner_xy_px=(70, 30))
    grid = stack.prediction.grid
    corners = grid.coords_xy_px[5] + [(0, 0), (side_px // 2, 0), (side_px, 0)]
    stack.add_finer(fake_prediction(replace(grid, coords_xy_px=corners), [0.2, 1, 0.4]))
    picture, expected = stack.picture(SCORE), np.full((6, 8), 0.1)
    expected[2:4, 2:6] = 0.2, 0.6, 0.7, 0.4  # the mean of the patches over each half
    np.testing.assert_allclose(picture.cells, 3 * expected, rtol=1e-6)
    assert (picture.grid.cell_px, picture.grid.extent_px) == (side_px / 2, grid.extent_px)

    hot = stack.outlines(SCORE, threshold=0.5)
    assert hot.total_mm2 == pytest.approx((side_px * 0.5 / 1000) ** 2)
    assert stack.values_at(corners[1] + side_px // 2)[SCORE] == pytest.approx(3)
    stack.set_prediction(stack.prediction)
    assert stack.picture(SCORE).cells.shape == (3, 4)


def test_finer_patches_of_other_tissue_are_refused():
    stack = stack_of(np.zeros((2, 2)))
    with pytest.raises(UsageError, match="other patches"):
        stack.add_finer(fake_prediction(lattice(3, 1)))


def test_a_point_chosen_early_waits_and_one_on_glass_changes_nothing():
    stack, kinds = MapStack(), np.array([0, 1, 0, 1])
    stack.choose_point((300, 10))
    assert stack.names == [] and stack.is_awaiting_likeness
    stack.set_likeness(Likeness.of("a", lattice(4, 1), np.eye(2)[kinds]))
    stack.choose_point((300, 999))
    assert stack.names == ["clusters", "similar"] and stack.chosen_box_px == (256, 0, 256, 256)
    np.testing.assert_allclose(stack.picture("similar").cells, [[-1, 1, -1, 1]], atol=1e-5)


def test_maps_of_an_unknown_kind_are_left_out():
    stack, prediction = MapStack(), fake_prediction(lattice(2, 1))
    maps = dict.fromkeys(["unfamiliar", "novel", "gate-2", "attention"], prediction.maps["gate"])
    stack.set_prediction(replace(prediction, maps=maps))
    assert stack.names == ["attention", "gate-2", "unfamiliar"]


def test_values_and_areas_in_words():
    times = [in_words("attention", np.log(it)) for it in (1e-9, 0.5, 1, 4.26, 1234)]
    assert times == ["<0.01×", "0.5×", "1×", "4.3×", "1,234×"]
    areas = [area_in_words(it) for it in (0.0041, 0.2, 9.97, 1234.5)]
    assert areas == ["0.0041 mm²", "0.20 mm²", "10 mm²", "1,234 mm²"]
