"""Right answers by brute force, and tests of draws against them. Nothing here uses jaxsample.

`RISK` is the false-alarm rate of every statistical check: a correct sampler fails one with at most
that probability, whatever the key.
"""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

RISK = 1e-6
Z = stats.norm.isf(RISK / 2)


@dataclass(frozen=True)
class Posterior:
    names: list
    joint: np.ndarray
    log_evidence: float

    def table(self, *names):
        axes = [self.names.index(name) for name in names]
        return np.einsum(self.joint, range(self.joint.ndim), axes)


def enumerate_posterior(states, factors, evidence=None):
    """The normalised product of `(names, table)` factors and of the evidence's likelihoods."""
    names = list(states)
    grid = dict(zip(names, np.indices([len(s) for s in states.values()]), strict=True))
    seen = [([name], likelihood(states[name], given)) for name, given in (evidence or {}).items()]
    logs = np.zeros(grid[names[0]].shape)
    with np.errstate(divide="ignore", invalid="ignore"):
        for scope, table in [*factors, *seen]:
            logs += np.log(np.asarray(table, float)[tuple(grid[name] for name in scope)])
        total = float(special.logsumexp(logs))
        return Posterior(names, np.exp(logs - total), total)


def likelihood(states, finding):
    if isinstance(finding, dict):
        return [finding[state] for state in states]
    if callable(finding):
        return [finding(state) for state in states]
    return [state in (finding if isinstance(finding, set) else {finding}) for state in states]


def noisy_max_table(links, leak):
    """The full table, as differences of a product of distribution functions. States ascend."""
    table = np.empty([*map(len, links), len(leak)])
    for given in np.ndindex(table.shape[:-1]):
        rows = [leak, *(link[state] for link, state in zip(links, given, strict=True))]
        table[given] = np.diff(np.cumsum(rows, axis=1).prod(axis=0), prepend=0)
    return table


def quickscore(priors, strengths, leaks, positive, negative):
    """P(findings) and each disease's posterior in a two-layer noisy-OR network (Heckerman 1989)."""
    total, present = 0.0, np.zeros(len(priors))
    for size in range(len(positive) + 1):
        for subset in itertools.combinations(positive, size):
            off = [*subset, *negative]
            quiet = priors * (1 - strengths[off]).prod(axis=0)
            term = (-1) ** size * (1 - leaks[off]).prod() * (quiet + 1 - priors).prod()
            total += term
            present += term * quiet / (quiet + 1 - priors)
    return total, present / total


def mean_field_spin_up(count, coupling, field):
    """P(s_i = 1) when every pair of spins has the same coupling, by summing over their total."""
    ups = np.arange(count + 1)
    total = 2 * ups - count
    logs = stats.binom.logpmf(ups, count, 0.5) + coupling * total**2 / 2 + field * total
    return float(special.softmax(logs) @ ups / count)


def fits(values, joint):
    """Whether independent rows of state codes could have come from a joint table.

    Each cell, each single variable's state and each pair's gets an exact binomial test, with
    Bonferroni's correction. One draw in a cell of probability 0 fails.
    """
    cells = np.ravel_multi_index(np.reshape(values, (-1, joint.ndim)).T, joint.shape)
    counts = np.bincount(cells, minlength=joint.size).reshape(joint.shape)
    axes = range(joint.ndim)
    views = [axes, *itertools.combinations(axes, 1), *itertools.combinations(axes, 2)]
    seen, chance = (
        np.concatenate([np.einsum(table, axes, view).ravel() for view in views])
        for table in (counts, joint)
    )
    law = stats.binom(len(cells), np.minimum(chance, 1))
    return bool(np.minimum(law.cdf(seen), law.sf(seen - 1)).min() > RISK / (2 * len(seen)))


def unweighted(values, log_weights):
    """Independent draws of equal weight, by keeping each in proportion to its weight."""
    uniforms = np.random.default_rng(0).random(len(log_weights))
    return np.asarray(values)[uniforms < np.exp(log_weights - np.max(log_weights))]


def is_calibrated(values, stderrs, truth):
    """Whether repeated estimates scatter as their errors say, and their 95% intervals cover.

    The intervals must be consistent with covering 93% of the time, and the spread must be that
    of the errors, to within a tenth and the noise of so many repeats.
    """
    scores = (np.asarray(values) - truth) / np.asarray(stderrs)
    count, covered = len(scores), np.sum(np.abs(scores) <= 1.96)
    low, high = np.sqrt(stats.chi2.ppf([RISK / 3, 1 - RISK / 3], count) / count)
    spread = np.sqrt(np.mean(scores**2))
    return bool(
        stats.binom.cdf(covered, count, 0.93) > RISK / 3 and low / 1.1 < spread < high * 1.1
    )
