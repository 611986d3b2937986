"""The likeliest joint state for one case: by max-elimination, or else found and then bounded."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from jaxsample.core.errors import BudgetError
from jaxsample.models.evidence import Evidence, Findings, parse_evidence
from jaxsample.models.network import Network
from jaxsample.networks.elimination.posterior import BYTES_TO_SOLVE, CHEAP_ENTRIES, Eliminator
from jaxsample.networks.problem import Problem
from jaxsample.results.explanation import Explanation

_ROUNDING = 1e-11
"""A bound within this share of a log weight equals it, but for the order of the additions."""


def explain(
    key: np.ndarray,
    net: Network,
    findings: Findings | None,
    targets: Sequence[int] | None,
    memory_budget: int,
) -> Explanation:
    """Maximise over the targets, by default all named variables, and sum over the others.

    A variable that nothing observed depends on sums to 1, but its maximum does not, so only those
    that are summed can be pruned. The hidden variables of noisy nodes are always summed.
    """
    evidence = parse_evidence(net.domain, findings)
    wanted = np.arange(len(net)) if targets is None else np.array(targets)
    maximised = np.isin(np.arange(len(net.sizes)), wanted)
    problem = Problem.of(net, evidence, wanted.tolist()).joined()
    eliminator = Eliminator(problem, memory_budget, BYTES_TO_SOLVE, maximised=maximised)
    if eliminator.fits or len({*wanted.tolist(), *evidence.observed}) < len(net):
        eliminator.require_fit("Raise that, or name other targets, or none.")
        codes, log_weight = eliminator.likeliest()
        return Explanation(net.domain, wanted, codes[wanted], log_weight, log_weight, "exact")

    best, best_weight, best_method, bound = wanted, -math.inf, "", math.inf
    for method, states, own_bound in _candidates(key, net, findings, eliminator):
        weights, bound = _log_weights(net, evidence, states), min(bound, own_bound)
        if weights.max() > best_weight:
            best, best_weight, best_method = states[weights.argmax()], float(weights.max()), method
        if bound - best_weight <= _ROUNDING * (1 + abs(bound)):
            bound = best_weight
            break
    if best_weight == -math.inf:
        raise BudgetError(
            "No state that agrees with the evidence was found, though there may be one. Raise "
            f"the memory_budget of {memory_budget:,}."
        )
    return Explanation(net.domain, wanted, best[wanted], best_weight, bound, best_method)


def _candidates(
    key: np.ndarray, net: Network, findings: Findings | None, eliminator: Eliminator
) -> Iterator[tuple[str, np.ndarray, float]]:
    """Ever dearer tries: a method, rows of codes, and a bound on the log weight of any state."""
    for most_entries in (CHEAP_ENTRIES, math.inf):
        codes, bound = eliminator.likeliest(most_entries)
        yield "mini-buckets", codes[None, : len(net)], bound


def _log_weights(net: Network, evidence: Evidence, states: np.ndarray) -> np.ndarray:
    weights = net.log_weight(states)
    for stack in evidence.stacks:
        chosen = stack.log().values[np.arange(len(stack.ids)), states[:, stack.scopes[:, 0]]]
        weights = weights + chosen.sum(axis=1)
    return weights
