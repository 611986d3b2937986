"""Models in which many weak ties hold a chain in place. False alarms: `RISK` for each check."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from network_models import Model, sharpened
from network_oracles import Z, fits

import jaxsample as js
from jaxsample.networks.gibbs.symmetries import relabel
from jaxsample.networks.sweep.kernel import by_slot, by_variable
from jaxsample.results.mixing import SweepTraits
from jaxsample.results.samples import Samples


def clock_model(size):
    """A loop with a chord: attracting, repelling and forbidding bonds, and tables that are none."""
    rng, names = np.random.default_rng(size), "abcde"
    distance = np.abs(np.subtract.outer(range(size), range(size)))
    distance = np.minimum(distance, size - distance)
    factors = [
        (list(pair), 6 ** rng.random(size)[distance]) for pair in ("ab", "bc", "cd", "da", "ac")
    ]
    factors += [(["d", "e"], (distance != 1) + 0.0), (["b"], 3 ** rng.random(size))]
    factors += [(["e", "a"], 2 ** rng.random((size, size)))]
    return Model({name: range(size) for name in names}, factors, directed=False)


@pytest.mark.parametrize("size", [2, 4])
def test_shifts_and_clusters_keep_the_distribution(key, size):
    model, count = clock_model(size), 100_000
    truth = model.posterior().joint
    cells = np.random.default_rng(0).choice(truth.size, count, p=truth.ravel())
    before = np.array(np.unravel_index(cells, truth.shape), np.uint8)
    plan = js.plan_gibbs(model.net, memory_budget=1)
    assert plan.relabelling.bonds is not None

    @jax.jit
    def moved(moves):
        def step(values, now):
            return relabel(key, now, moves, jnp.arange(count, dtype=jnp.uint32), values), None

        due = jnp.arange(4, dtype=jnp.uint32) * moves.bonds.every
        values, _ = jax.lax.scan(step, by_slot(plan.schedule, jnp.asarray(before)), due)
        return by_variable(plan.schedule, values)

    def with_bonds(**changes):
        bonds = dataclasses.replace(plan.relabelling.bonds, **changes)
        return np.asarray(moved(dataclasses.replace(plan.relabelling, bonds=bonds)))

    after = with_bonds()
    assert ((after[0] - after[1]) % size != (before[0] - before[1]) % size).mean() > 0.1
    assert fits(after.T, truth)
    assert not fits(after.T, sharpened(model, 1.2).posterior().joint)
    assert fits(with_bonds(most_rounds=jnp.int32(2)).T, truth)
    assert not fits(with_bonds(breaks=jnp.full_like(plan.relabelling.bonds.breaks, 2**30)).T, truth)


@pytest.mark.slow
def test_a_cold_lattice_has_yangs_magnetisation_by_default(key):
    draws = js.gibbs(key, js.ising_grid(64, 0.6), 200)
    found = draws.expectation(lambda d: np.abs(2 * d.codes.mean(axis=-1) - 1))
    assert found.value == pytest.approx((1 - np.sinh(1.2) ** -4) ** 0.125, abs=Z * found.stderr)
    assert found.stderr < 1e-3


def test_flips_do_not_hide_chains_that_are_stuck_apart():
    rng, net = np.random.default_rng(0), js.ising_grid((1, 2), periodic=False)
    flips = rng.integers(2, size=(32, 200, 1), dtype=np.uint8)
    opposed = flips ^ np.array([[[0, chain % 2]] for chain in range(32)], np.uint8)
    watched = SweepTraits(partners=np.array([0, 0]))
    assert Samples.of_chains(net.domain, opposed, frozenset()).verdict
    assert Samples.of_chains(net.domain, np.repeat(flips, 2, axis=2), frozenset(), watched).verdict
    stuck = Samples.of_chains(net.domain, opposed, frozenset(), watched)
    assert not stuck.verdict
    assert stuck.diagnostics()["rhat"].iloc[1] > 2


@pytest.mark.slow
def test_groups_that_only_flip_together_are_turned_by_jumps(key):
    """Tables of four spins rule out clusters. Turning either group changes no weight."""
    parity = np.exp(0.25 * (-1.0) ** np.indices([2] * 4).sum(axis=0))
    agree = np.exp(0.3 * np.array([[1, -1], [-1, 1]]))
    pairs = np.array(list(itertools.combinations(range(30), 2)))
    factors = [(pairs, agree), (pairs + 30, agree), ([[0, 1, 30, 31]], parity)]
    net = js.MarkovNet.from_arrays([2] * 60, factors)
    draws = js.gibbs(key, net, 200, memory_budget=2**12)
    aligned = draws.expectation(lambda d: d.codes[..., 0] == d.codes[..., 30])
    assert draws.verdict
    assert aligned.stderr < 0.02
    assert aligned.value == pytest.approx(0.5, abs=Z * aligned.stderr)


def star(num_leaves, swapped=False):
    """Rows sum to 1, so P(hub = 1) is 0.9. From random leaves the hub falls to 0, and stays."""
    leaves = np.column_stack([np.zeros(num_leaves, int), 1 + np.arange(num_leaves)])
    table = np.array([[0.5, 0.5], [0.3, 0.7]])
    other = table[:, ::-1] if swapped else table
    factors = [(leaves[::2], table), (leaves[1::2], other), ([[0]], [0.1, 0.9])]
    return js.MarkovNet.from_arrays([2] * (num_leaves + 1), factors)


def test_a_hub_among_thousands_of_weak_ties_is_drawn_exactly(key):
    found = js.gibbs(key, star(3100), 100, burn_in=0).probability({"x0": 1})
    assert found.value == pytest.approx(0.9, abs=Z * found.stderr)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "exact"])
def test_exact_draws_are_made_where_mini_buckets_are_hopeless(key, method):
    glass = js.ising_grid(17, 0.0, disorder=60, key=key, periodic=False)
    draws, exact = js.sample(key, glass, 1000, method=method), js.query(key, glass)
    assert draws.log_evidence == pytest.approx(exact.log_evidence)
    assert (draws.method, draws.acceptance_rate) == ("exact", 1)
