"""Closed forms for Gaussian and hidden Markov models. Nothing here uses jaxsample.

`RISK` is the false-alarm rate of each comparison. The filter's errors have 15 degrees of freedom,
so its estimates are compared at `T`, and all others at `Z`.
"""

from typing import NamedTuple

import numpy as np
from scipy import special, stats

RISK = 1e-6
Z = stats.norm.isf(RISK / 2)
T = stats.t.isf(RISK / 2, 15)


def agrees(estimate, truth, within=Z):
    return bool(abs(estimate.value - truth) <= within * estimate.stderr)


def is_calibrated(estimates, truth, slack=1.25):
    """Whether repeated estimates scatter as their errors say, to within the factor `slack`."""
    scores = np.array([(one.value - truth) / one.stderr for one in estimates])
    low, high = np.sqrt(stats.chi2.ppf([RISK / 2, 1 - RISK / 2], len(scores)) / len(scores))
    return bool(low / slack < np.sqrt(np.mean(scores**2)) < high * slack)


def joint_normal(intercepts, slopes, sds):
    """The mean and covariance of x = intercepts + slopes x + sds noise."""
    total = np.linalg.inv(np.eye(len(sds)) - slopes)
    return total @ intercepts, total @ np.diag(np.square(sds)) @ total.T


def condition(mean, covariance, seen, values):
    """The mean and covariance given x[seen] = values, and the log density of those."""
    block = covariance[np.ix_(seen, seen)]
    gain = covariance[:, seen] @ np.linalg.inv(block)
    log_density = stats.multivariate_normal(mean[seen], block).logpdf(values)
    return mean + gain @ (values - mean[seen]), covariance - gain @ covariance[seen], log_density


def is_normal(draws, mean, covariance):
    """Kolmogorov-Smirnov tests of the whitened draws: each axis, each pair's sum, and the norm."""
    white = np.linalg.solve(np.linalg.cholesky(covariance), (draws - mean).T)
    first, second = np.triu_indices(len(mean), 1)
    views = [*white, *(white[first] + white[second]) / np.sqrt(2)]
    tests = [stats.kstest(view, "norm") for view in views]
    tests.append(stats.kstest(np.square(white).sum(axis=0), stats.chi2(len(mean)).cdf))
    return bool(min(test.pvalue for test in tests) > RISK / len(tests))


class Kalman(NamedTuple):
    means: np.ndarray
    sds: np.ndarray
    log_likelihoods: np.ndarray


def kalman(transition, state_sds, sensor, sensor_sds, observations):
    """Filter x_0 ~ N(0, I), x_t = transition x_{t-1} + noise, y_t = sensor x_t + noise."""
    mean, covariance, steps = np.zeros(len(transition)), np.eye(len(transition)), []
    for row in observations:
        seen, log_likelihood = ~np.isnan(row), 0.0
        if seen.any():
            reads = sensor[seen]
            spread = reads @ covariance @ reads.T + np.diag(sensor_sds[seen] ** 2)
            log_likelihood = stats.multivariate_normal(reads @ mean, spread).logpdf(row[seen])
            gain = covariance @ reads.T @ np.linalg.inv(spread)
            mean = mean + gain @ (row[seen] - reads @ mean)
            covariance = covariance - gain @ reads @ covariance
        steps.append((mean, np.sqrt(np.diag(covariance)), log_likelihood))
        mean = transition @ mean
        covariance = transition @ covariance @ transition.T + np.diag(state_sds**2)
    return Kalman(*map(np.array, zip(*steps, strict=True)))


def forward_algorithm(start, transition, log_emissions):
    """Each step's filtered probabilities, and the log-likelihood."""
    predicted, filtered, total = np.asarray(start), [], 0.0
    for logs in log_emissions:
        total += (step := special.logsumexp(logs, b=predicted))
        filtered.append(predicted * np.exp(logs - step))
        predicted = filtered[-1] @ transition
    return np.array(filtered), total
