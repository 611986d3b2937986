"""How much a branch that no draw reached could weigh.

Weights cannot show it: a vague fault that would explain a reading may get no draw near it, while
the healthy branch fits it badly with thousands of even weights. But such a region holds about one
draw's worth of the prior, and there the reading could at best be as likely as its node's own
simulated values are. So the gap between the two densities limits what was missed.

Many readings that are each a little off leave no such gap, although one shared offset would explain
them far better. That shows on the lines from the best draw to the others.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from jaxsample.continuous.densities import log_densities, simulate
from jaxsample.continuous.network import HybridNet
from jaxsample.continuous.nodes import Conditional
from jaxsample.results.estimate import Verdict
from jaxsample.results.weights import WeightSums, resampled_at

_NUM_PROPOSED, _NUM_POSTERIOR = 2**12, 2**8
_NUM_HALVINGS = 32
_LARGEST_SHARE = 0.05
_ORDINARY_GAP = 5.0
"""As for a reading 3.3 standard deviations out. It fails no run, however short."""


@dataclass(frozen=True)
class GuardedSums(WeightSums):
    """Sums whose errors and verdict allow for a draw that fits the `suspect` evidence better."""

    log_gap: float = 0.0
    """How many times the mean weight such a draw would have."""
    suspect: str = ""

    @property
    def unseen_share(self) -> float:
        return max(super().unseen_share, math.exp(min(self.log_gap, 100)) / self.count)

    @property
    def verdict(self) -> Verdict:
        plain = WeightSums(self.count, self.total, self.total_squares, self.log_unit, math.inf)
        if not plain.verdict or self.log_gap < _largest_gap(self.count):
            return plain.verdict
        return Verdict(
            False,
            f"The draws explain {self.suspect!r} so poorly that a branch which none of them "
            "reached could outweigh them all. Check the evidence, raise num_draws, or write the "
            "nodes above it as js.Node and js.Gaussian, which proposal='auto' conditions exactly.",
        )


def guarded(
    rng: np.random.RandomState,
    net: HybridNet,
    values: np.ndarray,
    logs: np.ndarray,
    sums: WeightSums,
    weights: np.ndarray,
    fixed: Iterable[int],
    ranged: Iterable[int],
) -> GuardedSums:
    """For draws that were weighed by the densities of the `fixed` variables, and by likelihoods of
    the `ranged`. `logs` are their log weights without those likelihoods."""
    num_proposed = min(_NUM_PROPOSED, len(logs))
    draws = np.append(np.arange(num_proposed), _posterior_draws(weights))
    values, proposed, posterior = values[:, draws], slice(num_proposed), slice(num_proposed, None)
    branches = _branches(net, values[:, proposed])

    # A node with hidden parents, as a noisy one has, is left out.
    nodes = {n.variable: n for n in net.conditionals if max(n.given, default=0) < len(net)}
    lifts, readings, sensors = logs[draws], {}, [nodes[v] for v in fixed if v in nodes]
    with np.errstate(all="ignore"):  # a node need not be defined in a draw without weight
        for node in sensors:
            variable, parents = node.variable, values[list(node.given + node.inputs)]
            fit = log_densities(node, values[variable], parents)
            replica = simulate(rng, node, parents)
            readings[variable] = (
                replica,
                log_densities(node, replica, parents) - fit[posterior].mean(),
            )
            lifts = lifts - fit
        readings |= {variable: (values[variable], np.zeros(len(draws))) for variable in ranged}
        # What is left of a weight makes up for drawing rare states more often.
        between = _best_between(rng, net, sensors, values, logs[draws], lifts, branches)
        lifts = np.log(_means(branches, np.exp(lifts[proposed] - lifts[posterior].mean())))

        gaps, best = {}, {}
        for variable, (replica, excess) in readings.items():
            [gaps[variable]] = _means(np.ones((1, _NUM_POSTERIOR)), excess[posterior])
            # A branch can also explain a number if its own simulated values fall on both sides.
            offsets = replica[proposed] - values[variable, -1]
            spans = (branches @ (offsets < 0) > 0) & (branches @ (offsets > 0) > 0)
            others = (_means(branches, excess[proposed]) + lifts)[spans]
            is_number = not net.domain.states[variable]
            best[variable] = np.nanmax([-np.inf, gaps[variable], *(others if is_number else ())])
    suspect = max(best, key=best.__getitem__, default=0)
    alone = best.get(suspect, 0) + math.log(sums.count / sums.ess) / max(1, len(best))
    together = np.nansum(list(gaps.values())) - 3 * math.sqrt(len(gaps) / 2)  # three sds by chance
    log_gap = max(alone, together, between)
    return GuardedSums(**vars(sums), log_gap=log_gap, suspect=net.variables[suspect])


def is_unexplained(
    rng: np.random.RandomState, node: Conditional, values: np.ndarray, weights: np.ndarray
) -> bool:
    """Whether the gap of one observed node alone is too large."""
    values = values[:, _posterior_draws(weights)]
    parents = values[list(node.given + node.inputs)]
    replica, own = simulate(rng, node, parents), values[node.variable]
    gap = np.mean(log_densities(node, replica, parents) - log_densities(node, own, parents))
    # Where the weight lies on few draws, a smaller gap may hide as much.
    unevenness = math.log(len(weights) * (weights @ weights))
    return bool(gap + min(unevenness, gap) > _largest_gap(len(weights)))


def _largest_gap(count: int) -> float:
    return max(_ORDINARY_GAP, math.log(_LARGEST_SHARE * count))


def _posterior_draws(weights: np.ndarray) -> np.ndarray:
    return resampled_at(weights, (np.arange(_NUM_POSTERIOR) + 0.5) / _NUM_POSTERIOR)


def _best_between(
    rng: np.random.RandomState,
    net: HybridNet,
    readings: list[Conditional],
    values: np.ndarray,
    logs: np.ndarray,
    lifts: np.ndarray,
    branches: np.ndarray,
) -> float:
    """The most that a log weight gains over the best draw's, on the way to draws of each branch."""
    if len(readings) < 2:
        return -np.inf
    chances = (branches / branches.sum(axis=1, keepdims=True)).sum(axis=0, dtype=np.float64)
    ends = rng.choice(len(chances), len(logs), p=chances / chances.sum())
    best, shares = values[:, logs.argmax(), None], 2 ** -rng.uniform(0, _NUM_HALVINGS, len(ends))
    is_discrete = net.domain.sizes[:, None] > 0
    points = np.where(is_discrete, values[:, ends], best + shares * (values[:, ends] - best))
    fits = (log_densities(n, points[n.variable], points[[*n.given, *n.inputs]]) for n in readings)
    gains = np.minimum(lifts[ends], lifts[logs.argmax()]) + sum(fits) - logs.max()
    return gains[np.isfinite(gains)].max(initial=-np.inf)


def _branches(net: HybridNet, values: np.ndarray) -> np.ndarray:
    """Which draws belong to the whole, and to each state of a discrete variable that has some."""
    discrete = (values[variable] for variable in np.flatnonzero(net.domain.sizes))
    states = (row == np.unique(row)[:, None] for row in discrete)
    return np.vstack([np.ones(values.shape[1]), *states], dtype=np.float32)


def _means(branches: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Of each branch's finite numbers."""
    finite = np.isfinite(numbers)
    return (branches @ np.where(finite, numbers, 0)) / (branches @ finite)
