"""The likeliest joint state for one case: by max-elimination, or else found and then bounded."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from jaxsample.core.errors import BudgetError
from jaxsample.models.evidence import Findings
from jaxsample.models.factors import merge_stacks, spans_of
from jaxsample.networks.elimination.eliminator import BYTES_TO_SOLVE, CHEAP_ENTRIES, Eliminator
from jaxsample.networks.energy.annealing import anneal
from jaxsample.networks.problem import FREE, Problem
from jaxsample.networks.request import Request
from jaxsample.networks.starts import log_weights
from jaxsample.results.explanation import Explanation

_ROUNDING = 1e-11
"""A bound within this share of a log weight equals it, but for the order of the additions."""
_CLIMBING_WORK = 2**27
"""The table lookups that may be spent on improving some states a variable at a time."""


def explain(key: np.ndarray, request: Request, findings: Findings | None) -> Explanation:
    """Maximise over the targets, by default all named variables, and sum over the others.

    A variable that nothing observed depends on sums to 1, but its maximum does not, so only those
    that are summed can be pruned. The hidden variables of noisy nodes are always summed.
    """
    net, evidence, targets, memory_budget = request
    wanted = np.arange(len(net)) if targets is None else np.array(targets)
    maximised = np.isin(np.arange(len(net.sizes)), wanted)
    problem = Problem.of(net, evidence, wanted.tolist()).joined()
    eliminator = Eliminator(problem, memory_budget, BYTES_TO_SOLVE, maximised=maximised)
    if eliminator.fits or len({*wanted.tolist(), *evidence.observed}) < len(net):
        eliminator.require_fit("Raise that, or name other targets, or none.")
        codes, log_weight = eliminator.likeliest()
        return Explanation(net.domain, wanted, codes[wanted], log_weight, log_weight, "exact")

    best = Explanation(net.domain, wanted, wanted[:0], -math.inf, math.inf, "")
    for codes, bound in _relaxations(request, eliminator):
        best = _improved(best, request, codes[None, : len(net)], "mini-buckets", bound)
        if not best.gap:
            break
    else:
        start = best.values if best.values.size else None
        with contextlib.suppress(BudgetError):
            found = anneal(key, net, evidence=findings, start=start)
            best = _improved(best, request, found.values, "annealing")
    if not best.values.size:
        raise BudgetError(
            "No state that agrees with the evidence was found, though there may be one. Raise "
            f"the memory_budget of {memory_budget:,}, or try js.anneal with more sweeps."
        )
    return dataclasses.replace(best, values=best.values[wanted])


def _relaxations(request: Request, eliminator: Eliminator) -> Iterator[tuple[np.ndarray, float]]:
    """Ever dearer bounds on the log weight of any state, each with the state that it suggests."""
    problem = eliminator.problem
    hidden = (problem.fixed == FREE) & (np.arange(len(problem.sizes)) >= len(request.net))
    if hidden.any():  # a noisy node's probability is at most 1, but its mini-buckets' is not
        plain = merge_stacks(s.select(~hidden[s.scopes].any(axis=1)) for s in problem.coupled)
        fixed = np.where(hidden, 0, problem.fixed)
        relaxed = dataclasses.replace(problem, coupled=plain, fixed=fixed)
        yield Eliminator(relaxed, request.memory_budget, maximised=~hidden).likeliest(CHEAP_ENTRIES)
    yield eliminator.likeliest(CHEAP_ENTRIES)
    if eliminator.within_reach:
        yield eliminator.likeliest()


def _improved(
    best: Explanation, request: Request, states: np.ndarray, method: str, bound: float = math.inf
) -> Explanation:
    """With the likeliest of some more states if it is better, and with the lower bound."""
    states, bound = _climbed(request, states), min(bound, best.log_bound)
    weights = log_weights(request.net, request.evidence, states)
    if (weight := float(weights.max())) > best.log_weight:
        values = states[weights.argmax()]
        best = dataclasses.replace(best, values=values, log_weight=weight, method=method)
    is_reached = bound - best.log_weight <= _ROUNDING * (1 + abs(bound))
    return dataclasses.replace(best, log_bound=best.log_weight if is_reached else bound)


def _climbed(request: Request, states: Int[np.ndarray, "row variable"]) -> np.ndarray:
    """Steepest ascent from each state, for a network with noisy nodes.

    Their hidden variables hold annealing back. Here they are summed out.
    """
    net, evidence = request.net, request.evidence
    if len(net.sizes) == len(net):
        return states
    free = np.setdiff1d(np.arange(len(net)), list(evidence.observed))
    variables, codes = free.repeat(net.sizes[free]), spans_of(0 * free, net.sizes[free])
    states = np.unique(states, axis=0).astype(net.domain.dtype)
    steps = _CLIMBING_WORK // (1 + len(codes) * len(net.sizes))
    for state in states:
        while (steps := steps - 1) >= 0:
            moves = np.tile(state, (len(codes) + 1, 1))  # the first stays where it is
            moves[1 + np.arange(len(codes)), variables] = codes
            weights = log_weights(net, evidence, moves)
            if weights.max() <= weights[0]:
                break
            # Moves that do not interact, as of many findings, can all be made at once.
            gains = weights[1:] > weights[0]
            state[variables[gains]] = codes[gains]
            if log_weights(net, evidence, state[None])[0] < weights.max():
                state[:] = moves[weights.argmax()]
    return states
