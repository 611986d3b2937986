"""The modes that other methods know of, each as a reference from which annealing can reach it.

Annealing from the uniform distribution misses a mode that is light, or walled off, while it is
warm: the ordered side of a first-order transition, a planted state, or a hub's rare state. Every
population misses it alike, so they agree. Gibbs chains start in the modes that belief propagation
and mini-buckets propose, and may find more. Their states serve here as *witnesses*.
"""

import copy
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float64, Int, UInt

from jaxsample.core.errors import BudgetError
from jaxsample.networks.arguments import NUM_CHAINS
from jaxsample.networks.gibbs.modes.phases import MOST_MODES
from jaxsample.networks.gibbs.running import GibbsChains, chain_layout
from jaxsample.networks.request import Request
from jaxsample.networks.tempering.running import Annealer, Path
from jaxsample.networks.tempering.target import Target
from jaxsample.runtime.groups import Groups
from jaxsample.runtime.thinning import Thinning

_NUM_STARTS, _MOST_VALUES = 256, 2**24
"""A quarter of them are in the known modes, which puts two in each."""
_GIBBS_SWEEPS = 256
_STEPS = 12
"""For a witness to settle, and then for each half of its tally."""
_MOST_ALIKE, _FEWEST_LONE, _MOST_HELD = 48, 8, 8
_RARE, _KEPT = 0.1, 0.75
"""Of an even share of the particles, and of a witness's tally."""
_UNITS_PER_NAT, _SURE = 64, 2**36
_ALIKE = 3.0
"""Nats for each state by which another's reference may fit a witness worse than its own."""


class References(NamedTuple):
    """One for each mode, the first uniform. A state is in the mode that makes it likeliest."""

    counts: Int[np.ndarray, "mode cell"]
    scores: Int[np.ndarray, "mode cell"]
    """Their log probabilities, as integers, whose sums are the same on every machine."""
    finds: Int[np.ndarray, " mode"]
    """How many witnesses are in each."""
    strays: Float64[np.ndarray, " stray"]
    """The log weights of the witnesses that share no mode of their own with another."""
    complete: bool
    coverage: float = 1.0
    """The share of the modes that were found once for which there was room."""


def find_witnesses(
    key: np.ndarray, request: Request, seen: np.ndarray | None
) -> tuple[Int[np.ndarray, "witness variable"], bool]:
    """Where Gibbs chains start, and where they end. `seen` has the ends, if chains have run.

    The flag is False if a search for modes was given up, or found more than have witnesses.
    """
    layout, net = chain_layout(request, "auto", NUM_CHAINS), request.net
    many, jumps = copy.copy(layout), layout.plan.jumps
    count = int(np.clip(_MOST_VALUES // len(net.sizes), 16, _NUM_STARTS))
    many.groups = Groups(count, layout.work, layout.groups.lanes)
    try:
        found = [GibbsChains(key, many).rows()]
        if seen is None:
            (chains := GibbsChains(key, layout)).run(Thinning(1, 0, _GIBBS_SWEEPS))
            seen = chains.rows()
    except BudgetError:
        found = [np.empty((0, len(net)), np.uint8)]
    if jumps is not None and layout.plan.relabelling is not None:
        # Modes that differ by a shift of all states were listed as one.
        in_modes = found[0][1::4]
        shifts = 1 + np.arange(len(in_modes))[:, None] // int(np.max(jumps.num_modes))
        found.append((in_modes + shifts) % net.domain.sizes)
    found += [] if seen is None else [seen]
    complete = jumps is None or (jumps.enabled and int(np.max(jumps.num_modes)) <= MOST_MODES)
    return np.vstack(found), complete


def find_references(
    annealer: Annealer, starts: UInt[np.ndarray, "variable witness"], *, complete: bool
) -> References:
    """Tally a short chain from each witness, and pool the tallies into references."""
    target, last, logs = annealer.target, starts, np.empty(0)
    coverage = 1.0
    halves = np.zeros((2, starts.shape[1], target.num_cells), np.uint8)
    counts, is_held = [_counts(halves[:0])], np.zeros(target.num_cells, bool)
    if starts.size:
        states = itertools.islice(annealer.follow(starts), _STEPS, 3 * _STEPS)
        for step, last in enumerate(states):
            halves[step // _STEPS, np.arange(last.shape[1]), target.cells(last)] += 1
        groups = _alike(target, halves, logs := target.log_weights(last))
        counts += [_counts(halves[:, group]) for group in groups[:_MOST_ALIKE]]
        for cell, own in itertools.islice(_held(annealer, halves[0] + halves[1]), _MOST_HELD):
            is_held[cell] = True
            counts.append(own)
        if len(groups) > _MOST_ALIKE:  # the lone ones that are weighed stand for the rest
            lone = np.array([len(group) == 1 for group in groups])
            complete &= bool(lone[_MOST_ALIKE - _FEWEST_LONE])
            coverage = lone[:_MOST_ALIKE].sum() / max(1, lone.sum())
    scores = _scores(target, np.array(counts))
    # A state that is held divides the modes, however alike their other variables are.
    scores += _SURE * (is_held & (scores > -_UNITS_PER_NAT / 2))
    scores[np.array(counts) == 0] = -2 * _MOST_HELD * _SURE
    finds = np.bincount(found := classify(target, scores, last), minlength=len(scores))
    strays = logs[(found == 0) | (finds[found] < 2)]
    return References(np.array(counts), scores, finds, strays, complete, coverage)


def _counts(tallies: UInt[np.ndarray, "... cell"]) -> Int[np.ndarray, " cell"]:
    """A reference, which allows for states that the tallies lack."""
    return 3 * tallies.sum(axis=tuple(range(tallies.ndim - 1)), dtype=np.int64) + 1


def _scores(target: Target, counts: np.ndarray) -> np.ndarray:
    return np.rint(target.log_shares(counts) * _UNITS_PER_NAT).astype(np.int64)


def _alike(
    target: Target, halves: UInt[np.ndarray, "2 witness cell"], log_weights: np.ndarray
) -> list[list[int]]:
    """Group the witnesses by mode, heaviest first, but with the lone ones last.

    A witness joins a group that predicts its second half about as well as its own first half does.
    """
    unit, (firsts, seconds) = _STEPS * _UNITS_PER_NAT, halves
    own = np.array([_scores(target, _counts(a)) @ b for a, b in zip(firsts, seconds, strict=True)])
    masses = log_weights - own / unit  # mean field's estimate, by which the heaviest come first
    groups: list[list[int]] = [[]]
    scores = [_scores(target, _counts(firsts[:0]))]
    for witness in np.argsort(-masses.round(6), kind="stable").tolist():
        fits = [score @ seconds[witness] for score in scores]
        number = int(np.argmax(fits))
        if fits[number] < own[witness] - _ALIKE * unit:
            number, groups, scores = len(groups), [*groups, []], [*scores, scores[0]]
        if number:  # the uniform reference stays as it is
            groups[number].append(witness)
            scores[number] = _scores(target, _counts(halves[:, groups[number]]))
    return sorted(groups[1:], key=lambda group: len(group) == 1)


def _held(
    annealer: Annealer, tallies: UInt[np.ndarray, "witness cell"]
) -> Iterator[tuple[int, np.ndarray]]:
    """States that witnesses keep and annealing hardly reaches, and references that hold them.

    A hub may rest on correlations that no reference has, or hide countless light modes. A path on
    which it cannot move weighs all that is behind it.
    """
    target = annealer.target
    run = annealer.run(Path.of(_counts(tallies[:0])).in_steps(2 * _STEPS), 4)
    cells, owners = target.cells(next(run.snapshots)), np.arange(len(target.sizes))
    owners = owners.repeat(target.sizes)
    even = cells.shape[1] / target.sizes[owners]
    is_rare = np.bincount(cells.ravel(), minlength=target.num_cells) < _RARE * even
    kept = tallies * (is_rare & (tallies >= _KEPT * 2 * _STEPS))
    while kept.any():
        cell = np.lexsort([target.model.structure.degrees[owners], kept.sum(axis=0)])[-1]
        members = kept[:, cell] > 0
        kept[members] = 0
        is_allowed = (owners != owners[cell]) | (np.arange(len(owners)) == cell)
        yield cell, _counts(tallies[members]) * is_allowed


def classify(
    target: Target,
    scores: Int[np.ndarray, "mode cell"],
    values: UInt[np.ndarray, "variable particle"],
) -> Int[np.ndarray, " particle"]:
    """Each particle's mode."""
    if len(scores) == 1:
        return np.zeros(values.shape[1], np.int64)
    cells, rows = target.cells(values).T.ravel(), np.arange(0, values.size + 1, len(values))
    hits = scipy.sparse.csr_array(
        (np.ones(len(cells)), cells, rows), (values.shape[1], target.num_cells)
    )
    return (hits @ scores.T.astype(np.float64)).argmax(axis=1)
