import jax
import numpy as np
import pytest

from jaxsample.core.fixed import IMPOSSIBLE, Cost, add_entries, log2, to_costs

pytestmark = pytest.mark.newest_jax

ONE = 2**20
exp2 = jax.jit(lambda entries: Cost.of(entries).exp2())


def entries(*values):
    return np.array(values, np.int32)


def test_exp2_is_within_a_part_in_a_million_for_every_fraction():
    costs = np.arange(ONE + 1, dtype=np.int32)
    weights = np.asarray(exp2(costs))
    np.testing.assert_allclose(weights, 2 ** (31 - costs / ONE), rtol=1e-6)
    assert (np.diff(weights.astype(np.int64)) <= 0).all()


def test_exp2_halves_down_to_zero_and_saturates_above_one():
    costs = entries(*range(0, 34 * ONE, ONE), IMPOSSIBLE - 1, IMPOSSIBLE, -1, -40 * ONE)
    assert exp2(costs).tolist() == [2**31 >> n for n in range(34)] + [0, 0, 2**31, 2**31]


def test_log2_is_within_three_units_and_exact_for_powers_of_two():
    powers = 2 ** np.arange(32)
    spread = 2 ** np.random.default_rng(0).uniform(0, 32, 100_000)
    counts = np.concatenate([powers, powers * 2 - 1, spread]).astype(np.uint32)
    logs = np.asarray(jax.jit(log2)(counts))
    np.testing.assert_allclose(logs, np.log2(counts.astype(float)) * ONE, atol=3, rtol=0)
    np.testing.assert_array_equal(logs[:32], np.arange(32) * ONE)


def test_costs_span_float64_and_only_zero_is_impossible():
    logs = np.array([0, -1e-9, -1, np.log(1e-64), np.log(5e-324), -np.inf])
    np.testing.assert_allclose(Cost.of(to_costs(logs)).to_logs(), logs, atol=2**-21)
    assert to_costs(np.array([-1e300])) == IMPOSSIBLE - 1


def test_sums_carry_past_32_bits_and_differences_borrow():
    start = total = Cost.of(entries(2000 * ONE + ONE - 1))
    for _ in range(10):
        total = total.plus(total)
    assert total.to_logs() == 1024 * start.to_logs()
    whole, fraction = Cost.of(entries(1)).minus(Cost.of(entries(ONE + 2)))
    assert (whole.item(), fraction.item()) == (-2, ONE - 1)


def test_a_weight_of_zero_absorbs():
    a, b = entries(IMPOSSIBLE, 5, IMPOSSIBLE, 5), entries(7, IMPOSSIBLE, IMPOSSIBLE, 7)
    assert add_entries(a, b).tolist() == [IMPOSSIBLE] * 3 + [12]
    for combine in (Cost.plus, Cost.minus):
        assert combine(Cost.of(a), Cost.of(b)).possible.tolist() == [False, False, False, True]


def test_acceptance_is_certain_at_one_never_at_zero_and_otherwise_in_proportion():
    bits = np.append(np.arange(0, 2**32, 2**22), 2**32 - 1).astype(np.uint32)
    costs = entries(0, -3, IMPOSSIBLE, 2 * ONE)[:, None]
    accepted = jax.jit(lambda costs: Cost.of(costs).accepts(bits))(costs)
    assert np.sum(accepted, axis=1).tolist() == [1025, 1025, 0, 256]
