"""The collapsed likelihood and the priors learned from it."""

import jax
import numpy as np
import pytest
from lda_oracles import log_joint, random_counts, tables_of
from scipy import optimize, stats

import jaxsample as js
from jaxsample.lda.training.likelihood import Census, Tally
from jaxsample.lda.training.priors import learn_priors


def census_of(by_document, by_word):
    lengths = by_document.sum(axis=1, keepdims=True)
    return Census.of(*map(Tally.of, (by_document, by_word, lengths)), len(by_word))


@pytest.mark.parametrize("seed", range(5))
def test_the_log_joint_and_its_gradient_match_the_chain_rule(seed):
    random, counts = np.random.default_rng(seed), random_counts(seed, 8, 9, 1.5)
    assignments = random.integers(3, size=counts.sum())  # the fourth topic is dead
    priors = 10 ** random.uniform(-2, 1, 5)

    def oracle(priors):
        return log_joint(counts, assignments, priors[:4], priors[4])

    census = census_of(*tables_of(counts, assignments, 4))
    assert census.log_joint(priors[:4], priors[4]) == pytest.approx(oracle(priors), rel=1e-12)
    slopes = census.documents.slopes(priors[:4]), census.topics.slopes(priors[4:])
    gradient = np.concatenate([gained - lost for gained, lost in slopes])
    np.testing.assert_allclose(gradient, optimize.approx_fprime(priors, oracle, 1e-7), atol=0.02)


def planted_tables():
    random = np.random.default_rng(0)
    by_document = random.multinomial(50, random.dirichlet([1.5, 0.4, 0.05], 500))
    by_word = random.multinomial(by_document.sum(axis=0), random.dirichlet([0.07] * 400, 3)).T
    return by_document, by_word


def test_learning_reaches_the_maximum_that_scipy_finds():
    by_document, by_word = planted_tables()

    def loss(logs):
        alpha, beta = np.exp(logs[:3]), np.full(400, np.exp(logs[3]))
        return -sum(
            stats.dirichlet_multinomial.logpmf(rows, prior, rows.sum(axis=1)).sum()
            for rows, prior in ((by_document, alpha), (by_word.T, beta))
        )

    alpha, beta = learn_priors(census_of(by_document, by_word), np.full(3, 0.1), 0.01)
    best = np.exp(optimize.minimize(loss, np.zeros(4)).x)
    np.testing.assert_allclose([*alpha, beta], best, rtol=0.01)


def test_rounding_errors_do_not_reach_the_learned_priors():
    census = census_of(*planted_tables())
    learned = [
        np.append(*learn_priors(census, np.full(3, 0.1 + noise), 0.01 - noise))
        for noise in (0, 1e-15, 1e-13)
    ]
    assert np.array_equal(learned, [learned[0]] * 3)


def test_a_dead_topic_keeps_a_positive_prior():
    by_document, by_word = (np.pad(table, ((0, 0), (0, 1))) for table in planted_tables())
    census, alpha, beta = census_of(by_document, by_word), np.full(4, 0.1), 0.01
    for _ in range(3):
        alpha, beta = learn_priors(census, alpha, beta)
    assert 1e-7 < alpha[3] < 1e-3
    assert np.isfinite(census.log_joint(alpha, beta))


def test_a_fit_recovers_a_planted_alpha_and_leaves_fixed_priors_alone(key):
    alpha = np.array([0.8, 0.4, 0.2, 0.1])
    corpus = js.lda.generate(jax.random.key(1), 1000, 400, 4, 60, alpha=alpha, beta=0.05).corpus
    learned = js.lda.fit(key, corpus, 4, 200)
    np.testing.assert_allclose(np.sort(learned.alpha)[::-1], alpha, rtol=0.25)
    assert learned.beta == pytest.approx(0.05, rel=0.4)
    fixed = js.lda.fit(key, corpus, 4, 20, alpha=alpha, beta=0.03, learn_priors=False)
    assert np.array_equal(fixed.alpha, alpha)
    assert fixed.beta == 0.03
