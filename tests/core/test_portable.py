"""Float functions and Dirichlet draws that are the same everywhere must also be right."""

import math

import numpy as np
import pytest
from scipy import stats

from jaxsample.core import dirichlet, portable

SEED = np.uint32(5), np.uint32(6)


def test_log_and_exp_agree_with_the_c_library_to_a_few_last_places():
    x = np.concatenate([np.linspace(-708, 709, 40_001), np.linspace(-1e-3, 1e-3, 1001)])
    powers = np.array([math.exp(value) for value in x])
    np.testing.assert_allclose(portable.exp(x), powers, rtol=1e-15)
    np.testing.assert_allclose(portable.log(powers), list(map(math.log, powers)), rtol=1e-15)
    assert portable.exp(np.array([0, -710, -1e300, -np.inf])).tolist() == [1, 0, 0, 0]


@pytest.mark.parametrize("counts", [[0.02, 0.3, 1], [1, 1, 1], [0.5, 7, 40], [1e6, 2e6, 1e3]])
def test_each_share_of_a_dirichlet_draw_has_its_beta_distribution(counts):
    """The false-alarm rate is 1e-5 for each share."""
    draws = dirichlet.portable_draws(SEED, range(20_000), np.array(counts, float))
    for shares, count in zip(draws.T, counts, strict=True):
        assert stats.kstest(shares, stats.beta(count, sum(counts) - count).cdf).pvalue > 1e-5


def test_a_dirichlet_draw_depends_on_its_number_alone():
    whole, part = (dirichlet.portable_draws(SEED, range(n, 9), np.ones(4)) for n in (0, 6))
    np.testing.assert_array_equal(whole[6:], part)
