import numpy as np
import shapely
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from reconmil_core.maps.regions import hot_regions
from reconmil_core.slides.geometry import PatchGrid
from tests.fake_predictions import fake_prediction, lattice

SHAPES = array_shapes(min_dims=2, max_dims=2, max_side=9)


def union_of_patches(grid, is_hot):
    corners = grid.coords_xy_px[is_hot]
    return shapely.union_all(shapely.box(*corners.T, *(corners + grid.side_px).T))


@given(arrays(bool, SHAPES, fill=st.nothing()))
@example(np.indices((5, 5)).sum(axis=0) % 2 == 0)
@example(np.array([[1, 1, 1], [1, 0, 1], [1, 1, 0]], bool))  # a hole that touches the outside
@example(np.pad(np.pad([[True]], 1), 1, constant_values=True))  # an island in a hole
def test_regions_are_the_union_of_the_hot_patches(is_hot):
    grid = lattice(*is_hot.shape[::-1], side_px=483, corner_xy_px=(1003, -17))
    regions = hot_regions(fake_prediction(grid, is_hot.ravel()), "score/tumour", 1)
    expected = shapely.get_parts(union_of_patches(grid, is_hot.ravel()))
    assert shapely.is_valid(regions).all()
    assert len(regions) == len(expected)
    assert all(shapely.equals(part, regions).sum() == 1 for part in expected)


def test_the_highest_peak_comes_first_and_the_rest_can_be_left_out():
    prediction = fake_prediction(lattice(7, 1, side_px=10), [0.5, 0.6, 0, 1, 0, 0.4, 0.8])
    regions = hot_regions(prediction, "score/tumour", 1)
    assert [region.bounds[::2] for region in regions] == [(30, 40), (50, 70), (0, 20)]
    assert hot_regions(prediction, "score/tumour", 1, at_most=2) == regions[:2]


def test_the_threshold_is_in_shown_units():
    prediction = fake_prediction(lattice(10, 1), np.arange(10) == 3)  # 9.4 even shares
    assert len(hot_regions(prediction, "attention", np.log(9))) == 1
    assert hot_regions(prediction, "attention", np.log(10)) == []


def test_patches_on_two_lattices_are_outlined_to_a_sixteenth_of_a_side():
    coords_xy_px = np.array([(0, 0), (256, 0), (1001, 333), (1257, 333)])
    grid = PatchGrid(coords_xy_px=coords_xy_px, side_px=256)
    (region,) = hot_regions(fake_prediction(grid, [0, 0, 1, 1]), "score/tumour", 1)
    assert np.abs(np.subtract(region.bounds, (1001, 333, 1513, 589))).max() <= 16
