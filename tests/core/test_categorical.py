import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxsample.core.bits import uniform_below
from jaxsample.core.categorical import pick, search, to_thresholds

pytestmark = pytest.mark.newest_jax

ALL_ONES = 2**32 - 1
EVEN_BITS = np.append(np.arange(0, 2**32, 2**20), ALL_ONES).astype(np.uint32)
WEIGHTS = [
    [1],
    [1, 1],
    [0, 3, 1],
    [2, 5, 0],
    [0, 0, 7, 0, 0],
    [1, 0, 0, 2, 0, 4, 0],
    [3, 1, 4, 1, 5, 9, 2, 6],
]


@functools.partial(jax.jit, static_argnames="unrolled")
def both_draws(thresholds, masses, count, depth, unrolled):
    rows = np.full(len(EVEN_BITS), 2, np.int32)
    searched = search(EVEN_BITS, thresholds, rows, count, depth, unroll_to=3 if unrolled else None)
    return searched, pick(EVEN_BITS, masses, count, unroll_to=8 if unrolled else None)


def draws_from(weights, unrolled, scale=2**26):
    """States for evenly spaced bits, from a row that lies between others in a longer table."""
    thresholds, masses = np.zeros(12, np.uint32), np.zeros((8, len(EVEN_BITS)), np.uint32)
    thresholds[2 : 2 + len(weights)] = to_thresholds(np.array(weights, float))
    masses[: len(weights)] = np.array(weights)[:, None] * scale
    depth = (len(weights) - 1).bit_length()
    return np.array(both_draws(thresholds, masses, len(weights), depth, unrolled))


@pytest.mark.parametrize("unrolled", [False, True])
@pytest.mark.parametrize("scale", [1, 2**27])
@pytest.mark.parametrize("weights", WEIGHTS, ids=str)
def test_search_and_pick_invert_the_distribution_function(weights, scale, unrolled):
    possible = np.flatnonzero(weights)
    for states in draws_from(weights, unrolled, scale):
        assert (states[0], states[-1]) == (possible[0], possible[-1])  # bits all 0, and all 1
        assert set(states) == set(possible)
        assert (np.diff(states) >= 0).all()
        shares = np.bincount(states[:-1], minlength=len(weights)) / 2**12
        np.testing.assert_allclose(shares, np.divide(weights, sum(weights)), atol=2**-12)


def test_a_row_of_zeros_still_gives_a_valid_state():
    searched, picked = draws_from([0, 0, 0], unrolled=False)
    assert (set(searched), set(picked)) == ({2}, {0})


def test_thresholds_meet_each_probability_to_31_bits_and_give_zeros_no_share():
    rng = np.random.default_rng(0)
    weights = 10 ** rng.uniform(-12, 0, (500, 40)) * (rng.random((500, 40)) < 0.6)
    given = weights * 1e-200
    shares = np.diff(to_thresholds(given).astype(np.int64), append=2**31) / 2**31
    expected = weights / weights.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(shares, expected, atol=2**-31, rtol=0)
    assert not shares[weights == 0].any()
    np.testing.assert_array_equal(given, weights * 1e-200)


def test_scaling_bits_to_a_bound_matches_wide_integers():
    edges = np.array([0, 1, 2**16 - 1, 2**16, 2**31, 2**32 - 1])
    words = np.append(edges, np.random.default_rng(0).integers(2**32, size=200)).astype(np.uint32)
    expected = (words[:, None].astype(np.uint64) * words) >> 32
    assert np.array_equal(uniform_below(jnp.asarray(words[:, None]), jnp.asarray(words)), expected)
