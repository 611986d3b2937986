"""Inference for new documents with the topics fixed."""

import itertools

import jax
import numpy as np
import pytest
from lda_oracles import random_counts
from scipy import sparse, special

import jaxsample as js
from jaxsample.lda.sampler import folding
from jaxsample.lda.sampler.folding import infer_counts

ALPHA = np.array([0.2, 0.5, 1.0])
TOPIC_WORD = np.random.default_rng(0).dirichlet([0.5] * 50, 3)


def enumerated_mean(words, alpha):
    """E[proportions | words], summed over every assignment."""
    total = 0
    for topics in itertools.product(range(3), repeat=len(words)):
        posterior = np.bincount(topics, minlength=3) + alpha
        total += TOPIC_WORD[topics, words].prod() * special.gamma(posterior).prod() * posterior
    return total / total.sum()


def as_counts(documents):
    return sparse.csr_array(np.array([np.bincount(d, minlength=50) for d in documents], np.int32))


def test_proportions_are_the_enumerated_posterior_means(key):
    """The tolerance is over five standard errors, a false alarm in about a million runs."""
    documents = [[0], [3, 3, 7], [1, 2, 2, 30, 41, 49]]
    inferred = infer_counts(key, as_counts(documents), TOPIC_WORD, ALPHA, num_sweeps=20_000)
    np.testing.assert_allclose(inferred, [enumerated_mean(d, ALPHA) for d in documents], atol=0.02)
    assert np.abs(inferred[2] - enumerated_mean(documents[2], 2 * ALPHA)).max() > 0.02


def test_a_long_document_gives_back_its_proportions(key):
    truth = np.array([0.6, 0.1, 0.3])
    counts = sparse.csr_array(np.rint(40_000 * truth @ TOPIC_WORD).astype(np.int32)[None])
    np.testing.assert_allclose(infer_counts(key, counts, TOPIC_WORD, ALPHA)[0], truth, atol=0.01)


def test_a_document_gives_the_same_answer_in_any_company_and_tiling(key, monkeypatch):
    def infer(counts, key=key):
        return infer_counts(key, counts, TOPIC_WORD, ALPHA, num_sweeps=10)

    counts = random_counts(0, 500, 50, 1.5)
    together = infer(counts)
    order = np.random.default_rng(0).permutation(500)
    assert np.array_equal(infer(counts[order]), together[order])
    for row in (0, 499, counts.sum(axis=1).argmax()):
        assert np.array_equal(infer(counts[[row]]), together[[row]])
    assert not np.array_equal(infer(counts, jax.random.key(1)), together)
    monkeypatch.setattr(folding, "_tiling", lambda _: (False, 1024))
    assert np.array_equal(infer(counts), together)


def test_many_copies_of_one_document_crowd_a_step_and_still_agree(key):
    inferred = infer_counts(key, as_counts([[4]] * 1000), TOPIC_WORD, ALPHA, num_sweeps=10)
    assert np.array_equal(inferred, np.tile(inferred[0], (1000, 1)))


def test_empty_documents_and_impossible_words_leave_the_prior(key):
    topic_word = TOPIC_WORD * (np.arange(50) > 0)
    counts = as_counts([np.array([], int), [0]])
    inferred = infer_counts(key, counts, topic_word, ALPHA, num_sweeps=5000)
    np.testing.assert_allclose(inferred[0], ALPHA / ALPHA.sum())
    np.testing.assert_allclose(inferred[1], ALPHA / ALPHA.sum(), atol=0.02)
    np.testing.assert_allclose(infer_counts(key, counts[[0]], topic_word, ALPHA), inferred[:1])


def test_a_burn_in_must_leave_a_sweep(key):
    with pytest.raises(js.JaxsampleError, match="burn_in"):
        infer_counts(key, as_counts([[0]]), TOPIC_WORD, ALPHA, num_sweeps=5, burn_in=5)
