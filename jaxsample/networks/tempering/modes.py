"""The modes that other methods know of, each as a reference from which annealing can reach it.

Annealing from the uniform distribution misses a mode that is light, or walled off, while it is
warm: the ordered side of a first-order transition, a planted state, or a hub's rare state. Every
population misses it alike, so they agree. Gibbs chains start in the modes that belief propagation
and mini-buckets propose, and may find more. Their states serve here as *witnesses*.
"""

import copy
import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, UInt

from jaxsample.core.errors import BudgetError
from jaxsample.networks.arguments import NUM_CHAINS
from jaxsample.networks.gibbs.planning import chain_layout
from jaxsample.networks.gibbs.running import Chains
from jaxsample.networks.request import Request
from jaxsample.networks.tempering.running import Annealer
from jaxsample.networks.tempering.target import Target
from jaxsample.runtime.groups import Groups
from jaxsample.runtime.thinning import Thinning

_NUM_STARTS, _MOST_VALUES = 256, 2**24
"""A quarter of them are in the known modes, which puts two in each."""
_GIBBS_SWEEPS = 256
_STEPS = 12
"""For a witness to settle, and then for each half of its tally."""
_MOST_REFERENCES = 36
_UNITS_PER_NAT = 64
_ALIKE = 3.0
"""Nats for each state by which another's reference may fit a witness worse than its own."""


class Witnesses(NamedTuple):
    rows: Int[np.ndarray, "witness variable"]
    complete: bool
    """False if a search for modes was given up."""


class Modes(NamedTuple):
    """References, the first of them uniform. A state is in the mode that makes it likeliest."""

    counts: Int[np.ndarray, "mode cell"]
    scores: Int[np.ndarray, "mode cell"]
    """Their log probabilities, as integers, whose sums are the same on every machine."""
    finds: Int[np.ndarray, " mode"]
    """How many witnesses are in each."""
    complete: bool


def find_witnesses(key: np.ndarray, request: Request, seen: np.ndarray | None) -> Witnesses:
    """Where Gibbs chains start, and where they end. `seen` has the ends, if chains have run."""
    (layout, _), net = chain_layout(*request, "auto", NUM_CHAINS), request.net
    many, jumps = copy.copy(layout), layout.plan.jumps
    count = int(np.clip(_MOST_VALUES // len(net.sizes), 16, _NUM_STARTS))
    many.groups = Groups(count, layout.work, layout.groups.lanes)
    try:
        found = [Chains(key, many).rows(net)]
        if seen is None:
            (chains := Chains(key, layout)).run(Thinning(1, 0, _GIBBS_SWEEPS))
            seen = chains.rows(net)
    except BudgetError:
        found = [np.empty((0, len(net)), np.uint8)]
    if jumps is not None and layout.plan.relabelling is not None:
        # Modes that differ by a shift of all states were listed as one.
        in_modes = found[0][1::4]
        shifts = 1 + np.arange(len(in_modes))[:, None] // int(np.max(jumps.num_modes))
        found.append((in_modes + shifts) % net.domain.sizes)
    return Witnesses(np.vstack(found + [seen] * (seen is not None)), jumps is None or jumps.enabled)


def find_modes(
    annealer: Annealer, starts: UInt[np.ndarray, "variable witness"], *, complete: bool
) -> Modes:
    """Tally a short chain from each witness, and pool the tallies that are alike."""
    target, counts = annealer.target, [np.ones(annealer.target.num_cells, np.int64)]

    def scored(counts: np.ndarray) -> np.ndarray:
        return np.rint(annealer.logs(counts) * _UNITS_PER_NAT).astype(np.int64)

    scores, last = [scored(counts[0])], starts
    if last.size:
        states = itertools.islice(annealer.follow(starts), _STEPS, 3 * _STEPS)
        halves = np.zeros((2, last.shape[1], target.num_cells), np.uint8)
        for number, last in enumerate(states):
            np.put_along_axis(seen := np.zeros_like(halves[0]), target.cells(last).T, 1, axis=1)
            halves[number // _STEPS] += seen
        tallies = [
            (3 * first.astype(np.int64) + 1, second) for first, second in zip(*halves, strict=True)
        ]
        # Mean field's estimate of each one's mass, in case there are too many to weigh them all.
        fits = np.array([scored(own) @ later for own, later in tallies])
        masses = [target.model.log_weight(row) for row in last.T] - fits / _STEPS / _UNITS_PER_NAT
        for witness in np.argsort(-masses.round(6), kind="stable"):
            own, later = tallies[witness]
            others = [score @ later for score in scores]
            if max(others) >= fits[witness] - _ALIKE * _STEPS * _UNITS_PER_NAT:
                if nearest := int(np.argmax(others)):
                    counts[nearest] += own + 3 * later - 1
                    scores[nearest] = scored(counts[nearest])
            elif len(counts) <= _MOST_REFERENCES:
                counts.append(own + 3 * later)
                scores.append(scored(counts[-1]))
            else:
                complete = False
    finds = np.bincount(classify(target, np.array(scores), last), minlength=len(scores))
    return Modes(np.array(counts), np.array(scores), finds, complete)


def classify(
    target: Target,
    scores: Int[np.ndarray, "mode cell"],
    values: UInt[np.ndarray, "variable particle"],
) -> Int[np.ndarray, " particle"]:
    """Each particle's mode."""
    from scipy.sparse import csr_array

    if len(scores) == 1:
        return np.zeros(values.shape[1], np.int64)
    cells, rows = target.cells(values).T.ravel(), np.arange(0, values.size + 1, len(values))
    hits = csr_array((np.ones(len(cells)), cells, rows), (values.shape[1], target.num_cells))
    return (hits @ scores.T.astype(np.float64)).argmax(axis=1)
