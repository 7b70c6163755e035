import subprocess
import sys

import numpy as np
import pytest

from reconmil_core.bags.bag import FeatureBag
from reconmil_core.bags.files import write_bag
from reconmil_core.base.errors import UsageError
from reconmil_core.jobs.explore import clusters, similar
from tests.fake_predictions import lattice

SIZES = (150, 100, 70, 40, 25, 15)


@pytest.fixture
def slide(tmp_path):
    rng = np.random.default_rng(0)
    kinds = rng.permutation(np.repeat(np.arange(6), SIZES))
    features = 5 + rng.normal(size=(6, 96))[kinds] + rng.normal(0, 0.5, (400, 96))
    bag = FeatureBag(features=features.astype(np.float16), grid=lattice(25, 16))
    write_bag(tmp_path / "slide.h5", bag)
    return tmp_path / "slide.h5", kinds


def test_clusters_are_the_kinds_of_tissue_largest_first(slide):
    path, kinds = slide
    prediction = clusters(path)
    np.testing.assert_array_equal(prediction.maps["clusters"], kinds + 1)
    assert (prediction.slide_id, prediction.outputs) == ("slide", {})


def test_tissue_of_the_chosen_kind_is_hot_and_the_rest_is_quiet(slide):
    path, kinds = slide
    prediction = similar(path, xy_px=(3.9 * 256, 2.1 * 256))
    values, chosen = prediction.maps["similar"], 2 * 25 + 3
    assert values[chosen] == pytest.approx(1)
    hot = values > np.mean(prediction.limits["similar"])
    np.testing.assert_array_equal(hot, kinds == kinds[chosen])


def test_a_point_on_glass_is_refused(slide):
    with pytest.raises(UsageError, match=r"slide\.h5: has no patch at \(-1, 5\)"):
        similar(slide[0], xy_px=(-1, 5))


@pytest.mark.parametrize("n_patches", [1, 3, 40])
def test_patches_that_are_all_alike_make_one_cluster(tmp_path, n_patches):
    bag = FeatureBag(features=np.ones((n_patches, 8), np.float32), grid=lattice(n_patches, 1))
    write_bag(tmp_path / "flat.h5", bag)
    assert (clusters(tmp_path / "flat.h5").maps["clusters"] == 1).all()
    assert np.isfinite(similar(tmp_path / "flat.h5", xy_px=(5, 5)).maps["similar"]).all()


def test_neither_these_jobs_nor_a_what_if_answer_need_torch(slide):
    code = (
        "import sys, reconmil_core.jobs.what_if, reconmil_core.jobs.explore as explore;"
        "explore.clusters(sys.argv[1], device='cpu'); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, slide[0]]).strip() == b"False"
