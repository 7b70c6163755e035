import numpy as np
import pytest

from reconmil_core.models.shift import LOWEST_LIMIT, fit_limit, fit_rule, shift_of

KINDS = np.random.default_rng(0).normal(0, 2, (4, 128))


def tissue(n_patches, shares=(0.7, 0.1, 0.1, 0.1), seed=1):
    rng = np.random.default_rng(seed)
    return KINDS[rng.choice(4, n_patches, p=shares)] + rng.normal(size=(n_patches, 128))


@pytest.fixture(scope="module")
def shift():
    training = tissue(3000, seed=2)
    mean = training.mean(axis=0)
    rule = fit_rule(training - mean)
    return lambda patches: shift_of(patches - mean, rule)


def test_a_common_offset_is_measured_against_the_scatter(shift):
    offset = np.random.default_rng(3).choice((-0.8, 0.8), 128)
    assert shift(tissue(500) + offset) == pytest.approx(0.8, abs=0.1)


def test_another_mix_of_known_tissue_is_no_shift(shift):
    assert shift(tissue(500, shares=(0, 0, 0, 1))) < 0.1


@pytest.mark.parametrize("n_patches", [1, 4, 16])
def test_being_small_is_no_shift(shift, n_patches):
    assert max(shift(tissue(n_patches, seed=seed)) for seed in range(50)) < LOWEST_LIMIT


@pytest.mark.parametrize("n_patches", [1, 3, 9])
def test_a_handful_of_training_patches_gives_a_rule(n_patches):
    patches = tissue(n_patches)
    patches -= patches.mean(axis=0)
    rule = fit_rule(patches)
    assert shift_of(patches, rule) == 0 and shift_of(tissue(9) + 99, rule) > rule.limit


@pytest.mark.parametrize("n_slides", [1, 3, 10, 100])
@pytest.mark.parametrize("spread", [0.05, 0.25])
def test_few_slides_of_the_same_cohort_pass_the_limit(n_slides, spread):
    shifts = np.random.default_rng(0).lognormal(0, spread, (1000, n_slides + 1))
    assert np.mean([new > fit_limit(seen) for new, *seen in shifts]) < 0.035


def test_more_slides_tighten_the_limit_and_none_leave_it_at_one():
    assert fit_limit([1.0]) > fit_limit([1.0] * 3) > fit_limit([1.0] * 30) > 1
    assert (fit_limit([0.0] * 30), fit_limit([])) == (LOWEST_LIMIT, 1)
