import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reconmil_core.bags.bag import FeatureBag
from reconmil_core.models.packing import neighbour_table
from reconmil_core.training.examples import Example
from reconmil_core.training.variation import varied
from tests.fake_predictions import lattice


def numbered(grid, kind, n_patches=None):
    """Each patch's feature and class are its row."""
    rows = np.arange(n_patches or len(grid))
    bag = FeatureBag(features=rows[:, None].astype(np.float32), grid=grid)
    return Example(bag, neighbour_table(bag, kind), rows)


@pytest.mark.parametrize("kind", ["grid", "sequence"])
@given(seed=st.integers(0, 1000), kept_share=st.sampled_from([0.5, 0.8, 1]))
def test_a_varied_bag_is_what_a_turned_slide_with_gaps_would_give(kind, seed, kept_share):
    rng = np.random.default_rng(seed)
    example = numbered(lattice(5, 7).take(np.sort(rng.permutation(35)[:30])), kind)
    view = varied(example, kept_share, rng)
    assert len(set(view.patch_classes)) == round(30 * kept_share)
    np.testing.assert_array_equal(view.bag.features[:, 0], view.patch_classes)
    np.testing.assert_array_equal(view.bag.grid.row_order(), np.arange(len(view.bag)))
    np.testing.assert_array_equal(view.neighbours, neighbour_table(view.bag, kind))


def test_all_eight_orientations_occur():
    example, rng = numbered(lattice(2, 2), "grid"), np.random.default_rng(0)
    assert len({tuple(varied(example, 1, rng).patch_classes) for _ in range(100)}) == 8


def test_a_tiny_bag_without_coordinates_is_shuffled_and_loses_nothing():
    example, rng = numbered(None, "sequence", 3), np.random.default_rng(0)
    orders = {tuple(varied(example, 0.5, rng).patch_classes) for _ in range(100)}
    assert len(orders) == 6 and all(sorted(order) == [0, 1, 2] for order in orders)
