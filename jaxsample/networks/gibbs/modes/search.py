"""Look for the modes that chains could all miss, and so agree and be wrong.

A *hub* is a variable with so many ties that they hold it in whichever state it has. Each setting of
the hubs is a mode, and belief propagation says what the other variables do there. Modes without a
hub, such as those of a first-order transition, come from `phases`.
Parts of a model whose modes do not touch are separate *regions*, each with a list of its own.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxsample.core.bits import host_uniforms
from jaxsample.models.graphs import components
from jaxsample.networks.gibbs.blankets import Blankets
from jaxsample.networks.gibbs.modes.beliefs import BeliefPropagation, Beliefs
from jaxsample.networks.gibbs.modes.phases import (
    APART,
    MOST_MODES,
    NEGLIGIBLE,
    find_phases,
    may_have_phases,
)

OUTSIDE = -1

_HUB_TIES = 8.0
"""In nats, summed over a variable's ties."""
_MOVED = 1e-4
_MANY_WIDE = 12
"""Tables of three or more variables can hold a hub by correlations, which no marginal shows."""
_FEWEST_RUNS, _MOST_RUNS = 16, 256
_MOST_JUMPED = 128
_ENTRIES_SEARCHED = 2**22
_SEED = np.uint32(0), np.uint32(0)


class Modes(NamedTuple):
    graph: BeliefPropagation
    hubs: Int[np.ndarray, " hub"]
    regions: Int[np.ndarray, " variable"]
    """Each variable's region, or `OUTSIDE`. No table spans two regions."""
    found: list[list[Beliefs]]
    """Each region's modes, heaviest first."""
    complete: bool
    """Whether the search ran its course. If not, chains that were made to agree on the modes in
    hand would hide the others."""


def hubs_of(ties: Float[np.ndarray, " variable"]) -> Int[np.ndarray, " hub"]:
    """The variables whose ties are strong, and stand out from the median's or from nearly all."""
    if ties.max() < _HUB_TIES:
        return np.empty(0, np.int64)
    prominent = (np.quantile(ties[ties > 0], [0.5, 0.9]) * [3, 1.5]).min()
    return np.flatnonzero(ties >= max(_HUB_TIES, prominent))


def find_modes(
    graph: BeliefPropagation,
    scopes: Sequence[Int[np.ndarray, "table arity"]],
    ties: Float[np.ndarray, " variable"],
    *,
    shifts: bool,
) -> Modes | None:
    """The modes of the variables in `scopes`, if there are several. The same every time.

    With `shifts`, the chains can relabel all states at once, which joins the modes that differ so.
    """
    hubs, num_runs = hubs_of(ties), _ENTRIES_SEARCHED // graph.num_entries
    quenching = may_have_phases(graph, ties)
    if not (len(hubs) or quenching):
        return None
    search = _HubSearch(graph, scopes, int(np.clip(num_runs, _FEWEST_RUNS, _MOST_RUNS)))
    phases, complete = (
        find_phases(graph, search.free, ties, shifts=shifts) if quenching else ([search.free], True)
    )
    hubs, settings, moved = search.sticky(hubs)
    for phase in phases[1:]:
        moved |= graph.distances(phase, phases[0]) > _MOVED
    if not moved.any():
        return None

    labels = _components(scopes, moved)
    regions = _regions(labels, scopes, hubs, settings)
    complete &= search.explore(regions, hubs)
    most = int(np.clip(4 * num_runs, 2, _MOST_JUMPED))
    found: list[list[Beliefs]] = []
    for region in regions:
        modes = search.ranked(region, phases)
        complete &= len(modes) <= most or region.is_light(modes[most], modes[0])
        labels[region.members] = len(found) if len(modes) > 1 else OUTSIDE
        found += [modes[:most]] if len(modes) > 1 else []
    if not complete:  # they then only serve as starts
        found = [modes[:MOST_MODES] for modes in found]
    return Modes(graph, hubs, labels, found, complete) if found else None


@dataclass
class _Region:
    members: np.ndarray
    reach: np.ndarray
    """Its members and their neighbours, over which its tables' weights are spread."""
    hubs: np.ndarray
    """Positions in the list of all hubs."""
    waiting: list[tuple[int, ...]]
    modes: dict[tuple[int, ...], Beliefs] = field(default_factory=dict)
    """By the states of its hubs."""

    def log_weight(self, mode: Beliefs) -> float:
        return round(float(mode.log_totals[self.reach].sum()), 3)

    def is_light(self, mode: Beliefs, beside: Beliefs) -> bool:
        return self.log_weight(mode) < self.log_weight(beside) - NEGLIGIBLE

    def untried(self, sizes: np.ndarray) -> Iterator[tuple[int, ...]]:
        """The settings that differ in one hub from a mode that is not negligible."""
        best = max(self.modes.values(), key=self.log_weight)
        for setting, mode in self.modes.items():
            for place, size in enumerate(() if self.is_light(mode, best) else sizes[self.hubs]):
                others = ((*setting[:place], s, *setting[place + 1 :]) for s in range(size))
                yield from (other for other in others if other not in self.modes)


class _HubSearch:
    def __init__(
        self, graph: BeliefPropagation, scopes: Sequence[np.ndarray], num_runs: int
    ) -> None:
        self._graph, self._scopes, self._num_runs = graph, scopes, num_runs
        self._held: dict[bytes, Beliefs] = {}
        (self.free,) = self._hold(np.empty(0, np.int64), np.empty((1, 0), np.int64))

    def sticky(self, hubs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The hubs that their neighbours really hold, some settings of them, and all they move."""
        nothing = np.zeros_like(self._graph.drawn)
        if not len(hubs):
            return hubs, np.empty((0, 0), np.int64), nothing
        sizes, firsts = self._graph.sizes[hubs], self._graph.first_cells[hubs]
        marginals = self.free.marginals.round(6)
        likeliest = [marginals[at : at + n].argmax() for at, n in zip(firsts, sizes, strict=True)]
        alike = np.arange(min(sizes.max(), self._num_runs // 2))[:, None] % sizes
        mixed = host_uniforms(_SEED, 0, (min(4, 2 * len(hubs) - 2), len(hubs))) * sizes
        settings = np.vstack([likeliest, alike, mixed]).astype(np.int64)
        base, *others = self._hold(hubs, settings)
        moves = np.max([self._graph.distances(other, base) for other in others], axis=0)
        moves[hubs] = 0
        near = Blankets(self._scopes, hubs, np.arange(len(moves)))
        holds = near.total(moves[near.variables])[hubs] >= APART
        wide = [scope.ravel() for scope in self._scopes if scope.shape[1] > 2]
        holds |= np.bincount(np.hstack([hubs[:0], *wide]), minlength=len(moves))[hubs] >= _MANY_WIDE
        if not holds.any():
            return hubs[holds], settings[:, holds], nothing
        moved = moves > _MOVED
        moved[near.variables[np.isin(near.blocks, hubs[holds])]] = True
        return hubs[holds], settings[:, holds], moved

    def explore(self, regions: Sequence[_Region], hubs: np.ndarray) -> bool:
        """Spread from the heavy settings of hubs, in all regions at once. True if that ends."""
        regions, left = [region for region in regions if len(region.hubs)], self._num_runs
        while left and (count := min(left, max((len(r.waiting) for r in regions), default=0))):
            settings = np.empty((count, len(hubs)), np.int64)
            for region in regions:
                own = region.waiting or list(region.modes)
                settings[:, region.hubs] = list(itertools.islice(itertools.cycle(own), count))
            runs, left = self._hold(hubs, settings), left - count
            for region in regions:
                region.modes |= dict(zip(region.waiting, runs, strict=False))
                region.waiting = list(dict.fromkeys(region.untried(self._graph.sizes[hubs])))
        return not any(region.waiting for region in regions)

    def ranked(self, region: _Region, phases: Sequence[Beliefs]) -> list[Beliefs]:
        """A region's settings of hubs and the phases that are none of those, heaviest first."""
        modes = list(region.modes.values())
        for phase in phases:
            if phase is self.free and region.modes:
                continue  # it merely averages over the hubs
            if all(
                self._graph.distances(phase, mode)[region.members].sum() >= APART for mode in modes
            ):
                modes.append(phase)
        return sorted(modes, key=region.log_weight, reverse=True)

    def _hold(self, hubs: np.ndarray, settings: np.ndarray) -> list[Beliefs]:
        keys = [hubs.tobytes() + setting.tobytes() for setting in settings]
        new = {key: row for row, key in enumerate(keys) if key not in self._held}
        self._held |= zip(new, self._graph.hold(hubs, settings[list(new.values())]), strict=True)
        return [self._held[key] for key in keys]


def _components(scopes: Sequence[np.ndarray], moved: Bool[np.ndarray, " variable"]) -> np.ndarray:
    """Number the groups of moved variables that tables connect."""
    edges = []
    for scope in scopes:
        tables, axes = np.nonzero(moved[scope])
        edges.append([scope[tables, axes], np.where(moved[scope], scope, 0).max(axis=1)[tables]])
    tails, heads = np.hstack(edges)
    labels = np.full(len(moved), OUTSIDE)
    labels[moved] = np.unique(components(tails, heads, len(moved))[moved], return_inverse=True)[1]
    return labels


def _regions(
    labels: np.ndarray, scopes: Sequence[np.ndarray], hubs: np.ndarray, settings: np.ndarray
) -> list[_Region]:
    reached = labels.copy()
    for scope in scopes:
        np.maximum.at(reached, scope, labels[scope].max(axis=1, keepdims=True))
    regions = []
    for number in range(labels.max() + 1):
        own = np.flatnonzero(labels[hubs] == number)
        first = list(dict.fromkeys(map(tuple, settings[:, own].tolist())))
        members, reach = (np.flatnonzero(array == number) for array in (labels, reached))
        regions.append(_Region(members, reach, own, first))
    return regions
