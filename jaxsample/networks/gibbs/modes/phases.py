"""The modes that no one variable holds: fixed points of belief propagation from many starts."""

import itertools
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from jaxsample.core.bits import host_uniforms
from jaxsample.networks.gibbs.modes.beliefs import BeliefPropagation, Beliefs
from jaxsample.networks.gibbs.modes.climbing import summits

APART = 3.0
"""The squared Hellinger distance, summed over variables, that a sweep may fail to cross."""
NEGLIGIBLE = 8.0
"""Nats below the heaviest mode."""
MOST_MODES = 32

_WEAK_TIES = 2.0
"""Below this there is one mode (Dobrushin 1968)."""
_MILD_TIES = 8.0
"""Below this, dispersed chains reach the phases of pairs of spins, or else their opposites."""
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
_SMOOTHINGS = 24
_SEED = np.uint32(0), np.uint32(1)


def may_have_phases(graph: BeliefPropagation, ties: Float[np.ndarray, " variable"]) -> bool:
    """Whether there may be several, and belief propagation could find them."""
    mild, flat = _are_mild_spins(graph, ties), (stack.flat() for stack in graph.logs)
    if ties.max() < _WEAK_TIES or (mild and all((logs == logs[:, ::-1]).all() for logs in flat)):
        return False
    return not ((mild or _is_large(graph)) and _is_wide_lattice(graph, int(ties.argmax())))


def find_phases(
    graph: BeliefPropagation, free: Beliefs, ties: Float[np.ndarray, " variable"], *, shifts: bool
) -> tuple[list[Beliefs], bool]:
    """The phase that dispersed chains would reach, then all heavy ones, and whether that is all.

    `free` is the run from no start at all. With `shifts`, phases that a relabelling joins are one.
    """
    states = np.arange(len(graph.owners)) - graph.first_cells[graph.owners]
    (warm,) = graph.quench(host_uniforms(_SEED, 0, (1, len(states))), 1.0)
    is_stable = graph.distances(warm, free).sum() < APART
    phases = [free] if is_stable else [warm] if warm.settled else []
    finds, natural = [_FINDS] * len(phases), len(phases)

    def record(tilts: np.ndarray, beta: float, worth: int) -> list[Beliefs]:
        runs = [run for run in graph.quench(4.0 * np.atleast_2d(tilts), beta) if run.settled]
        for run in runs:
            views = list(_shifted(graph, run, states)) if shifts else [run]
            gaps = [min(graph.distances(view, phase).sum() for view in views) for phase in phases]
            if min(gaps, default=APART) < APART:
                finds[int(np.argmin(gaps))] += worth
            else:
                phases.append(run)
                finds.append(worth)
        return runs

    def heavy() -> tuple[list[Beliefs], bool]:
        weights = np.array([phase.log_totals.sum() for phase in phases])
        light = weights.max(initial=-np.inf) - weights
        kept = light < 2 * NEGLIGIBLE  # Bethe's estimate is rough
        kept[:natural] = True  # chains there need a way out
        complete = bool((np.array(finds)[light < NEGLIGIBLE] >= _FINDS).all())
        return list(itertools.compress(phases, kept)) or [free], complete

    # These starts are not random, so one find is no hint of more.
    for phase in phases[:natural]:
        _, mirror = itertools.islice(_shifted(graph, phase, states), 2)
        for opposite in record(mirror.marginals, 1.0, _FINDS):
            if graph.distances(opposite, phase).sum() >= APART:
                record(_crossed(graph, phase, opposite), 1.0, _FINDS)
    if _are_mild_spins(graph, ties):
        return heavy()
    if (most := graph.sizes[graph.drawn].max()) <= _MOST_STATES_TRIED:
        record(np.arange(most)[:, None] == states, 1.0, _FINDS)
    if _is_dense(graph) and any(len(stack.shape) > 2 for stack in graph.logs):
        highest = summits(graph.logs, graph.sizes)[:_SUMMITS_TRIED]
        record(highest[:, graph.owners] == states, 1.0, 1)
    for turn, beta in zip(range(1, _MOST_TURNS + 1), itertools.cycle(_BETAS)):
        count = 1 if _is_large(graph) and len(phases) <= 1 else _RUNS_PER_TURN
        record(host_uniforms(_SEED, turn, (count, len(states))), beta, 1)
        kept, complete = heavy()
        if (complete and turn >= len(_BETAS)) or len(kept) > MOST_MODES:
            break
    return kept, complete


def _crossed(graph: BeliefPropagation, first: Beliefs, second: Beliefs) -> np.ndarray:
    """The marginals of whichever phase is the heavier around each variable.

    Parts of a model that barely touch may each be best in another phase.
    """
    scopes = [stack.scopes for stack in graph.logs]
    members = np.concatenate([scope.ravel() for scope in scopes])
    lead = second.log_totals - first.log_totals
    degrees = np.bincount(members, minlength=len(lead)).clip(1)
    for _ in range(_SMOOTHINGS):
        shares = [(lead / degrees)[scope].mean(axis=1).repeat(scope.shape[1]) for scope in scopes]
        lead = np.bincount(members, np.concatenate(shares), len(lead))
    return np.where(lead.round(6)[graph.owners] > 0, second.marginals, first.marginals)


def _are_mild_spins(graph: BeliefPropagation, ties: Float[np.ndarray, " variable"]) -> bool:
    spins = all(stack.shape in ((2,), (2, 2)) for stack in graph.logs)
    return spins and bool(ties.max() < _MILD_TIES)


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
