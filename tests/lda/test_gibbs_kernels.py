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

from jaxsample.core.bits import host_key, random_bits
from jaxsample.lda import collapsed, full
from jaxsample.lda.sampler.collapsed import Priors
from jaxsample.lda.sampler.layout import lay_out
from jaxsample.lda.training import sweepers
from jaxsample.lda.training.state import Settings
from jaxsample.runtime import tiling
from jaxsample.runtime import workers as driver

pytestmark = pytest.mark.newest_jax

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


def reference_sweep(seed, counts, layout, assignments, alpha, beta):
    """Sweep 1 as the manual describes it, by a cumulative sum in float64."""
    num_topics, (documents, words) = len(alpha), tokens_of(counts)
    by_document, by_word = tables_of(counts, assignments, num_topics)
    order = np.argsort(np.arange(num_topics) % layout.tree.num_groups, kind="stable")
    topics = assignments.astype(np.int64)
    for numbers, sizes in zip(layout.tokens.numbers, layout.tokens.sizes, strict=True):
        totals_before = by_word.sum(axis=0)
        for block, block_sizes in zip(numbers, sizes, strict=True):
            totals = totals_before.copy()
            for lanes, size in zip(block, block_sizes, strict=True):
                i = lanes[:size]

                def move(amount, i=i, totals=totals):
                    np.add.at(by_document, (documents[i], topics[i]), amount)
                    np.add.at(by_word, (words[i], topics[i]), amount)
                    np.add.at(totals, topics[i], amount)

                move(-1)
                weights = (by_document[documents[i]] + alpha) * (by_word[words[i]] + beta)
                running = (weights / (totals + counts.shape[1] * beta))[:, order].cumsum(axis=1)
                uniform = (random_bits(seed, i, np.uint32(1)) >> 8) / 2**24
                topics[i] = order[(running <= uniform[:, None] * running[:, -1:]).sum(axis=1)]
                move(+1)
    return topics


@pytest.mark.parametrize(
    ("num_topics", "num_parts", "num_steps"), [(7, 1, None), (20, 2, 8), (300, 4, 8)]
)
def test_every_route_draws_what_the_reference_draws(
    key, monkeypatch, num_topics, num_parts, num_steps
):
    """Rounding parts float64 from float32 about once in 1e5 draws; with this key it does not."""
    counts, key = random_counts(num_topics, 40, 60, 0.8), host_key(key)
    layout = lay_out(counts, num_topics, num_steps=num_steps, num_parts=num_parts)
    alpha, beta, seed = np.geomspace(0.02, 2, num_topics), 0.05, collapsed.chain_seed(key, 3)
    first = collapsed.first_topics(seed, np.arange(counts.sum(), dtype=np.uint32), num_topics)
    expected = reference_sweep(seed, counts, layout, first, alpha, beta)

    def check(sweeper):
        sweeper.sweep(alpha, beta)
        assert np.array_equal(sweeper.assignments(), expected)
        assert all(map(np.array_equal, sweeper.counts(), tables_of(counts, expected, num_topics)))
        for _ in range(10):
            sweeper.sweep(alpha, beta)
        return sweeper.assignments()

    monkeypatch.setattr(sweepers, "lay_out", lambda *args, **kwargs: layout)
    settings = Settings(num_topics, "stepped", 11, 0, 0, 1, 1, False)
    with sweepers.sweepers(counts, settings) as start:
        monkeypatch.setattr(driver, "num_workers", lambda: 1)
        later = check(start(key, 3, 0, first))
        monkeypatch.setattr(driver, "num_workers", lambda: 3)
        assert np.array_equal(check(start(key, 3, 0, first)), later)
    monkeypatch.setattr(tiling, "CPU", tiling.GPU)
    with sweepers.sweepers(counts, settings) as start:
        assert np.array_equal(check(start(key, 3, 0, first)), later)


def test_the_pure_step_draws_what_the_reference_draws(key):
    counts, alpha = random_counts(1, 40, 60, 0.8), np.geomspace(0.02, 2, 5)
    layout = lay_out(counts, 5, num_steps=8, num_parts=4)
    first = jax.jit(collapsed.init)(key, layout)
    state, _ = jax.jit(collapsed.step)(key, first, layout, Priors.of(layout, alpha, 0.05))
    seed = collapsed.chain_seed(host_key(key), 0)
    expected = reference_sweep(seed, counts, layout, layout.collect(first.topics), alpha, 0.05)
    assert np.array_equal(layout.collect(state.topics), expected)
    tables = layout.collect_tables(*jax.device_get(state.counts[:2]))
    assert all(map(np.array_equal, tables, tables_of(counts, expected, 5)))
