import numpy as np
import pytest

from reconmil_core.models.shift import fit_unfamiliar_limit, shift_warning


@pytest.mark.parametrize("n_slides", [1, 3, 10, 100])
@pytest.mark.parametrize("spread", [0.01, 0.1, 0.25])
def test_few_slides_of_the_same_cohort_are_flagged(n_slides, spread):
    medians = np.random.default_rng(0).lognormal(0.5, spread, (1000, n_slides + 1))
    flagged = [new > fit_unfamiliar_limit(seen, held_out=True) for new, *seen in medians]
    assert np.mean(flagged) < 0.02


def test_more_slides_tighten_the_limit_down_to_a_floor():
    limits = [fit_unfamiliar_limit([2.0] * n, held_out=True) / 2 for n in (1, 3, 10, 1000)]
    assert limits == sorted(limits, reverse=True)
    assert (limits[0], limits[-1]) == pytest.approx((2.34, 1.2), abs=0.01)


def test_slides_that_were_trained_on_do_not_tighten_it():
    assert fit_unfamiliar_limit([1.0] * 50, held_out=False) == pytest.approx(2.34, abs=0.01)


def test_most_of_the_tissue_must_be_unfamiliar():
    assert shift_warning(np.array([1, 1, 99.0]), 1.5) is None
    assert shift_warning(np.array([1, 2, 2.0]), 1.5)
    assert shift_warning(np.full(3, np.nan), 1.5)
