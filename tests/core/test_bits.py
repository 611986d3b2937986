import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.random import threefry_2x32
from scipy import stats

import jaxsample as js
from jaxsample.core import bits

pytestmark = pytest.mark.newest_jax

SEED = np.uint32(7), np.uint32(11)

# Random123's published vectors for Threefry2x32 with 20 rounds: key, counter, result.
KNOWN_ANSWERS = [
    [(0, 0), (0, 0), (0x6B200159, 0x99BA4EFE)],
    [(0xFFFFFFFF, 0xFFFFFFFF), (0xFFFFFFFF, 0xFFFFFFFF), (0x1CB996FC, 0xBB002BE7)],
    [(0x13198A2E, 0x03707344), (0x243F6A88, 0x85A308D3), (0xC4923A9C, 0x483DF7A0)],
]


@pytest.mark.parametrize("threefry", [bits.threefry, jax.jit(bits.threefry)], ids=["numpy", "jax"])
class TestThreefry:
    @pytest.mark.parametrize("case", KNOWN_ANSWERS)
    def test_gives_the_published_answers(self, threefry, case):
        seed, counter, expected = np.array(case, np.uint32)
        result = np.array(threefry(tuple(seed), *counter))
        np.testing.assert_array_equal(result, expected, strict=True)

    def test_agrees_with_the_one_in_jax(self, threefry):
        counters = np.random.default_rng(0).integers(2**32, size=(2, 1000), dtype=np.uint32)
        expected = threefry_2x32(jnp.array(SEED), counters)
        np.testing.assert_array_equal(threefry(SEED, *counters), expected)


def test_typed_and_raw_keys_are_the_same_key():
    for key in (jax.random.key(5), jax.random.PRNGKey(5), np.array([0, 5], np.uint32)):
        assert bits.host_key(key).tolist() == [0, 5]


@pytest.mark.parametrize(
    "make",
    [
        lambda: 0,
        lambda: None,
        lambda: np.array([0, 5]),
        lambda: jax.random.split(jax.random.key(0)),
        lambda: jax.random.key(0, impl="rbg"),
    ],
)
def test_anything_but_one_key_of_64_bits_is_refused(make):
    with pytest.raises(js.ArgumentError, match="one JAX key"):
        bits.host_key(make())


def test_derived_seeds_differ_from_each_other_and_from_split_keys(key):
    steps = np.arange(64, dtype=np.uint32)
    seeds = [np.transpose(bits.derive(bits.host_key(key), p, steps)) for p in bits.Purpose]
    everything = np.concatenate([*seeds, jax.random.key_data(jax.random.split(key, 64))])
    assert len(np.unique(everything, axis=0)) == 64 * (len(bits.Purpose.__members__) + 1)


def test_host_uniforms_are_uniform_and_extend_across_blocks():
    """False-alarm rate: 1e-6."""
    numbers = bits.host_uniforms(SEED, 0, (100_000,))
    assert 0 < numbers.min() < numbers.max() < 1
    assert stats.kstest(numbers, "uniform").pvalue > 1e-6
    assert len(np.unique(numbers)) > 99_950
    np.testing.assert_array_equal(
        bits.host_uniforms(SEED, 0, (4, 10_000)).ravel(), numbers[:40_000]
    )
    assert not np.array_equal(bits.host_uniforms(SEED, 1, (10,)), numbers[:10])


def test_threefry4_gives_the_published_answer():
    zero = np.uint32(0)
    expected = [0x531C7E4F, 0x39491EE5, 0x2C855A92, 0x3D6ABF9A]  # Random123's, for 13 rounds
    assert bits.threefry4((zero, zero), zero) == expected
    assert jax.jit(bits.threefry4)((zero, zero), zero, zero, zero, zero) == expected


def test_four_draws_share_a_call_and_get_independent_bits():
    fours, stream = jnp.arange(5000, dtype=jnp.uint32), np.uint32(3)
    together = np.asarray(bits.draw_bits_in_fours(SEED, fours, stream))
    singly = bits.draw_bits(SEED, np.arange(20_000, dtype=np.uint32), stream)
    np.testing.assert_array_equal(together.ravel(), singly)
    cells = (together >> 30) @ 4 ** np.arange(4)
    assert stats.chisquare(np.bincount(cells, minlength=256)).pvalue > 1e-4
