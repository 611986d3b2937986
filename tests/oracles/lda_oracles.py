"""Independent references for the LDA samplers: plain Python and NumPy, in float64."""

import itertools
import math

import numpy as np
from scipy import sparse, stats

FALSE_ALARM = 1e-6
"""The chance that one goodness-of-fit test fails on a correct sampler."""

TINY = sparse.csr_array(np.array([[2, 1, 0], [0, 1, 1]], np.int32))
TINY_ALPHA, TINY_BETA = np.array([0.7, 1.2]), 0.6


def tokens_of(counts):
    """The document and the word of each token, in corpus order."""
    cells = counts.tocoo()
    return np.repeat(cells.row, cells.data), np.repeat(cells.col, cells.data)


def tables_of(counts, assignments, num_topics):
    documents, words = tokens_of(counts)
    tables = [np.zeros((size, num_topics), np.int64) for size in counts.shape]
    for table, rows in zip(tables, (documents, words), strict=True):
        np.add.at(table, (rows, assignments), 1)
    return tables


def log_joint(counts, assignments, alpha, beta):
    """log p(words, assignments) by the chain rule: two Polya urns, one token at a time."""
    by_document, by_word = (np.zeros((size, len(alpha))) for size in counts.shape)
    total = 0.0
    for d, w, k in zip(*tokens_of(counts), assignments, strict=True):
        total += math.log((by_document[d, k] + alpha[k]) / (by_document[d] + alpha).sum())
        total += math.log((by_word[w, k] + beta) / (by_word[:, k] + beta).sum())
        by_document[d, k] += 1
        by_word[w, k] += 1
    return total


def enumerate_posterior(counts, alpha, beta):
    """Every assignment, in counting order, and its posterior probability."""
    states = np.array(list(itertools.product(range(len(alpha)), repeat=counts.sum())))
    weights = np.exp([log_joint(counts, state, alpha, beta) for state in states])
    return states, weights / weights.sum()


def fits_tiny_posterior(assignments):
    """A chi-squared test of the whole joint, given one draw from each of many chains."""
    states, probabilities = enumerate_posterior(TINY, TINY_ALPHA, TINY_BETA)
    codes = np.ravel_multi_index(np.asarray(assignments).T, states.max(axis=0) + 1)
    expected = probabilities * len(codes)
    assert expected.min() > 5
    observed = np.bincount(codes, minlength=len(states))
    return stats.chisquare(observed, expected).pvalue > FALSE_ALARM


def random_counts(seed, num_documents, num_words, rate):
    """Counts with a few common words, many rare ones, and some empty rows and columns."""
    random = np.random.default_rng(seed)
    rates = np.outer(random.gamma(1, size=num_documents), random.gamma(0.5, 2, size=num_words))
    dense = random.poisson(rate * rates).astype(np.int32)
    dense[0, 0] += 1
    return sparse.csr_array(dense)


def assert_same_chains(a, b):
    assert a.state.sweep == b.state.sweep
    for one, other in zip(a.state.chains, b.state.chains, strict=True):
        for name, value in vars(one).items():
            assert np.array_equal(value, getattr(other, name)), name
