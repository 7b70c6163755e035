import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from reconmil_core.slides.geometry import (
    Box,
    PatchGrid,
    bounds_xy_from_px,
    world_yx_um_from_px,
    xy_px_from_bounds,
    xy_px_from_world,
)

points = st.tuples(*[st.integers(-1000, 200_000)] * 2)
steps = st.lists(st.tuples(*[st.integers(0, 12)] * 2), min_size=1, max_size=25, unique=True)


@st.composite
def lattices(draw, overlaps=(1, 2, 4)):
    step_px = draw(st.sampled_from([7, 64, 483]))
    coords = np.array(draw(steps)) * step_px + draw(points)
    return PatchGrid(coords_xy_px=coords, side_px=step_px * draw(st.sampled_from(overlaps)))


@given(xy_px=points, um_per_px=st.floats(0.05, 10))
def test_a_pixels_centre_is_its_index_in_the_world(xy_px, um_per_px):
    world = world_yx_um_from_px(np.add(xy_px, 0.5), um_per_px)
    np.testing.assert_allclose(world, [xy_px[1] * um_per_px, xy_px[0] * um_per_px])
    np.testing.assert_allclose(xy_px_from_world(world, um_per_px), np.add(xy_px, 0.5))


@given(corner=points, offset=points)
def test_bounds_count_from_their_corner(corner, offset):
    bounds, xy_px = Box(*corner, 10, 20), (corner[0] + offset[0], corner[1] + offset[1])
    assert tuple(bounds_xy_from_px(xy_px, bounds)) == offset
    assert tuple(xy_px_from_bounds(offset, bounds)) == xy_px


@given(lattices())
def test_the_canonical_order_is_by_rows(grid):
    expected = sorted(grid.coords_xy_px.tolist(), key=lambda xy: xy[::-1])
    assert grid.take(grid.row_order()).coords_xy_px.tolist() == expected


@given(lattices())
def test_cells_and_corners_convert_both_ways(grid):
    np.testing.assert_allclose(grid.xy_px_from_cell(grid.cells_rc), grid.coords_xy_px)
    np.testing.assert_array_equal(grid.cell_rc_from_px(grid.coords_xy_px), grid.cells_rc)
    last_cells = grid.cell_rc_from_px(grid.coords_xy_px + grid.side_px - 0.5)
    np.testing.assert_array_equal(last_cells, grid.cells_rc + grid.cells_per_side - 1)


@given(lattices())
def test_each_cell_holds_the_mean_of_the_patches_over_it(grid):
    values = np.arange(len(grid)) ** 2.0
    raster = grid.raster(values)
    assert tuple(np.multiply(raster.shape[::-1], grid.cell_px)) == grid.extent_px[2:]
    cells = np.indices(raster.shape).reshape(2, -1).T
    offsets_px = grid.xy_px_from_cell(cells + 0.5)[:, None] - grid.coords_xy_px
    covers = ((offsets_px > 0) & (offsets_px < grid.side_px)).all(axis=2)  # (cells, patches)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(raster.ravel(), covers @ values / covers.sum(axis=1), rtol=1e-6)


@given(
    coords=st.lists(st.tuples(*[st.integers(0, 3000)] * 2), min_size=1, max_size=20),
    side_px=st.sampled_from([224, 256, 483]),
)
def test_patches_off_any_lattice_are_drawn_within_a_sixteenth_of_their_side(coords, side_px):
    grid = PatchGrid(coords_xy_px=np.array(coords), side_px=side_px)
    assert np.abs(grid.xy_px_from_cell(grid.cells_rc) - coords).max() <= side_px / 16 + 1e-9
    centres_rc = grid.cell_rc_from_px(grid.coords_xy_px + side_px / 2)
    assert (grid.raster(np.ones(len(grid)))[tuple(centres_rc.T)] == 1).all()
