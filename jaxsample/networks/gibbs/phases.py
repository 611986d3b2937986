"""The modes that no one variable holds: fixed points of belief propagation from many starts."""

import itertools
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from jaxsample.core.bits import host_uniforms
from jaxsample.networks.gibbs.beliefs import BeliefPropagation, Beliefs
from jaxsample.networks.gibbs.climbing import summits

APART = 3.0
"""The squared Hellinger distance, summed over variables, that a sweep may fail to cross."""
NEGLIGIBLE = 8.0
"""Nats below the heaviest mode."""
MOST_MODES = 32

_WEAK_TIES, _WEAK_TIES_OF_SPINS = 2.0, 8.0
"""Below the first there is one mode (Dobrushin 1968). Pairs of spins have no first-order
transition, so random starts find their modes until the ties are far stronger."""
_DENSE = 12
"""Tables for each variable."""
_LARGE_SPARSE, _LARGE_DENSE = 2**16, 2**22
"""Entries past which a search makes one run at a time, until it has seen a second phase."""
_FARTHEST_ORDERED = 24
"""Tables between two variables. On a wider lattice a run ends as a patchwork of phases."""
_BETAS, _RUNS_PER_TURN, _MOST_TURNS = (2.0, 5.0, 12.0, 20.0), 4, 24
_SUMMITS_TRIED = 8
_MOST_STATES_TRIED = 16
_FINDS = 3
"""Until each heavy mode has been found so often, there may well be more (Good 1953)."""
_SEED = np.uint32(0), np.uint32(1)


def may_have_phases(graph: BeliefPropagation, ties: Float[np.ndarray, " variable"]) -> bool:
    """Whether there may be several, and runs from random starts could find them."""
    spins = all(stack.shape in ((2,), (2, 2)) for stack in graph.logs)
    if ties.max() < (_WEAK_TIES_OF_SPINS if spins else _WEAK_TIES):
        return False
    return not (_is_large(graph) and _is_wide_lattice(graph, int(ties.argmax())))


def find_phases(
    graph: BeliefPropagation, free: Beliefs, *, shifts: bool
) -> tuple[list[Beliefs], bool]:
    """The phase that dispersed chains would reach, then all heavy ones, and whether that is all.

    `free` is the run from no start at all. With `shifts`, phases that a relabelling joins are one.
    """
    states = np.arange(len(graph.owners)) - graph.first_cells[graph.owners]
    (warm,) = graph.quench(host_uniforms(_SEED, 0, (1, len(states))), 1.0)
    is_stable = graph.distances(warm, free).sum() < APART
    phases = [free] if is_stable else [warm] if warm.settled else []
    finds, natural = [_FINDS] * len(phases), len(phases)

    def record(tilts: np.ndarray, beta: float, worth: int) -> None:
        for run in (run for run in graph.quench(4.0 * tilts, beta) if run.settled):
            views = list(_shifted(graph, run, states)) if shifts else [run]
            gaps = [min(graph.distances(view, phase).sum() for view in views) for phase in phases]
            if min(gaps, default=APART) < APART:
                finds[int(np.argmin(gaps))] += worth
            else:
                phases.append(run)
                finds.append(worth)

    # Starts with all variables alike are all tried, so one find is no hint of more.
    if (most := graph.sizes[graph.drawn].max()) <= _MOST_STATES_TRIED:
        record(np.arange(most)[:, None] == states, 1.0, _FINDS)
    if _is_dense(graph) and any(len(stack.shape) > 2 for stack in graph.logs):
        highest = summits(graph.logs, graph.sizes)[:_SUMMITS_TRIED]
        record(highest[:, graph.owners] == states, 1.0, 1)
    for turn, beta in zip(range(1, _MOST_TURNS + 1), itertools.cycle(_BETAS)):
        count = 1 if _is_large(graph) and len(phases) <= 1 else _RUNS_PER_TURN
        record(host_uniforms(_SEED, turn, (count, len(states))), beta, 1)
        weights = np.array([phase.log_totals.sum() for phase in phases])
        light = weights.max(initial=-np.inf) - weights
        kept = light < 2 * NEGLIGIBLE  # Bethe's estimate is rough
        kept[:natural] = True  # chains there need a way out
        complete = bool((np.array(finds)[light < NEGLIGIBLE] >= _FINDS).all())
        if (complete and turn >= len(_BETAS)) or kept.sum() > MOST_MODES:
            break
    return list(itertools.compress(phases, kept)) or [free], complete


def _is_dense(graph: BeliefPropagation) -> bool:
    memberships = sum(stack.scopes.size for stack in graph.logs if len(stack.shape) > 1)
    return bool(memberships >= _DENSE * graph.drawn.sum())


def _is_large(graph: BeliefPropagation) -> bool:
    return graph.num_entries > (_LARGE_DENSE if _is_dense(graph) else _LARGE_SPARSE)


def _is_wide_lattice(graph: BeliefPropagation, origin: int) -> bool:
    """Whether every variable has few tables, and some are far from the `origin`."""
    scopes = [stack.scopes.T for stack in graph.logs if len(stack.shape) > 1]
    if np.bincount(np.concatenate([scope.ravel() for scope in scopes])).max() >= _DENSE:
        return False
    reached = np.arange(len(graph.sizes)) == origin
    for _ in range(_FARTHEST_ORDERED):
        before = reached.copy()
        for scope in scopes:
            reached[scope[:, before[scope].any(axis=0)]] = True
    return bool((reached != before).any())


def _shifted(graph: BeliefPropagation, run: Beliefs, states: np.ndarray) -> Iterator[Beliefs]:
    """The marginals after each relabelling of all states at once."""
    firsts, sizes = graph.first_cells[graph.owners], graph.sizes[graph.owners]
    for shift in range(graph.sizes[graph.drawn].max()):
        yield run._replace(marginals=run.marginals[firsts + (states + shift) % sizes])
