"""The collapsed and full kernels against enumeration and against a plain NumPy sampler."""

import jax
import numpy as np
import pytest
from jax import lax
from lda_oracles import (
    TINY,
    TINY_ALPHA,
    TINY_BETA,
    fits_tiny_posterior,
    random_counts,
    tables_of,
    tokens_of,
)
from scipy import stats

from jaxsample.core.bits import Purpose, host_key, threefry4
from jaxsample.lda import collapsed, full
from jaxsample.lda.sampler.blocks import lay_out
from jaxsample.lda.sampler.collapsed import Priors
from jaxsample.lda.sampler.layout import Seeds
from jaxsample.runtime import tiling

CHAINS = np.arange(4000, dtype=np.uint32)


@jax.jit
def last_topics(key, layout, priors):
    def run(chain):
        def sweep(state, _):
            return collapsed.step(key, state, layout, priors, chain)

        return lax.scan(sweep, collapsed.init(key, layout, chain), length=15)[0].topics

    return jax.vmap(run)(CHAINS).reshape(len(CHAINS), -1)


def test_one_token_a_step_samples_the_enumerated_posterior(key):
    layout = lay_out(TINY, 2, num_steps=None)
    assert fits_tiny_posterior(last_topics(key, layout, Priors.of(layout, TINY_ALPHA, TINY_BETA)))


def test_a_planted_bug_is_caught(key):
    """The bug is beta in place of V beta in the denominator."""
    layout = lay_out(TINY, 2, num_steps=None)
    priors = Priors.of(layout, TINY_ALPHA, TINY_BETA)
    assert not fits_tiny_posterior(last_topics(key, layout, priors._replace(beta_sum=priors.beta)))


def test_the_full_samplers_dirichlet_draws_have_beta_marginals():
    """Five Kolmogorov-Smirnov tests, with a false-alarm rate of 5e-4 together."""
    rows = np.float32([[0.2, 1.5, 7.0]]), np.float32([[3e5, 1e5]])
    tables = [row.repeat(50_000, axis=0) for row in rows]
    drawn = jax.jit(full.dirichlets)((np.uint32(1), np.uint32(2)), tables)
    for (row,), draws in zip(rows, drawn, strict=True):
        for count, column in zip(row.tolist(), np.asarray(draws, float).T, strict=True):
            assert stats.kstest(column, stats.beta(count, row.sum() - count).cdf).pvalue > 1e-4


def test_full_gibbs_samples_the_enumerated_posterior(key):
    tokens = full.TokenList.of(TINY)

    @jax.jit
    def last(alpha):
        def run(chain):
            def sweep(state, _):
                return full.step(key, state, tokens, alpha, TINY_BETA, chain)[0], None

            return lax.scan(sweep, full.init(key, tokens, TINY.shape, 2, chain), length=15)[0]

        return jax.vmap(run)(CHAINS[:1500]).topics

    assert fits_tiny_posterior(last(TINY_ALPHA))
    assert not fits_tiny_posterior(last(TINY_ALPHA[::-1]))


def reference_sweep(key, chain, counts, layout, assignments, alpha, beta, seeds):
    """Sweep 1 as the manual describes it, by cumulative sums in float64."""
    groups, (documents, words) = layout.shape.groups, tokens_of(counts)
    n_dk, n_wk = tables_of(counts, assignments, groups.width)
    n_wk[seeds.words, seeds.topics] += seeds.amounts
    topics, n_k = assignments.astype(np.int64), None
    slots = np.arange(layout.numbers.size, dtype=np.uint32).reshape(layout.numbers.shape)

    def draw(weights, bits):
        running = weights.cumsum(axis=1)
        return (running <= (bits[:, None] >> 8) / 2**24 * running[:, -1:]).sum(axis=1)

    for step in range(slots.shape[1]):
        filled = layout.numbers[:, step] < len(topics)
        i, counter = layout.numbers[:, step][filled], np.uint32([1, chain, Purpose.LDA])
        bits = threefry4(host_key(key), slots[:, step][filled], *counter)
        n_k = n_dk.sum(axis=0) if layout.shape.is_exact or step % 8 == 0 else n_k
        own = np.arange(groups.width) == topics[i, None]
        weights = (n_dk[documents[i]] - own + groups.pad(alpha)) * (n_wk[words[i]] - own + beta)
        weights /= n_k - own + counts.shape[1] * beta
        others = np.where(own, 0, weights).reshape(len(i), groups.size, groups.number)
        group = draw(np.column_stack([others.sum(axis=1), weights[own]]), bits[1])
        member = draw(others[np.arange(len(i)), :, group % groups.number], bits[0])
        new = np.where(group == groups.number, topics[i], member * groups.number + group)
        for table, rows in (n_dk, documents[i]), (n_wk, words[i]):
            np.add.at(table, (rows, topics[i]), -1)
            np.add.at(table, (rows, new), +1)
        topics[i] = new
    return topics


@pytest.mark.parametrize(
    ("num_topics", "options", "strength", "wide"),
    [
        (7, {"num_steps": None}, 3, False),
        (20, {"num_parts": 4}, 70_000, False),
        (100, {"num_parts": 2}, 300, True),
        pytest.param(300, {"num_parts": 2}, 300, False, marks=pytest.mark.slow),
        pytest.param(7, {"num_steps": None}, 70_000, True, marks=pytest.mark.slow),
    ],
)
def test_a_sweep_draws_what_the_reference_draws(
    key, monkeypatch, num_topics, options, strength, wide
):
    """Rounding parts float64 from float32 about once in 1e5 draws; with this key it does not."""
    if wide:
        monkeypatch.setattr(tiling, "CPU", tiling.GPU)
    counts, alpha = random_counts(num_topics, 40, 60, 0.8), np.geomspace(0.02, 2, num_topics)
    seeds = Seeds(np.uint32([0, 0, 9]), np.uint32([1, 6, 6]), np.int32([strength, 2, 5]))
    layout = lay_out(counts, num_topics, seeds=seeds, **options)
    priors = Priors.of(layout, alpha, 0.05)

    @jax.jit  # the priors are constants here, which XLA must not fold into the counts
    def start_and_sweep(key, layout):
        first = collapsed.init(key, layout, 3)
        return first.topics, *collapsed.step(key, first, layout, priors, 3)

    first, state, info = jax.device_get(start_and_sweep(key, layout))
    expected = reference_sweep(key, 3, counts, layout, layout.collect(first), alpha, 0.05, seeds)
    assert np.array_equal(layout.collect(state.topics), expected)
    n_dk, n_wk = tables_of(counts, expected, num_topics)
    assert np.array_equal(state.documents.unpack()[layout.documents.rows(), :num_topics], n_dk)
    assert np.array_equal(state.words.unpack()[layout.words.rows(), :num_topics], n_wk)
    assert np.array_equal(info.topic_sizes, n_dk.sum(axis=0))
