"""Which sets of parents are scored, and which of those are likely.

There are too many sets to score them all. Orders of the variables guide the search (Friedman and
Koller 2003): given an order, each variable picks its parents among those before it, on its own.
A set that is likely under some good order has its neighbours scored: one parent more, one fewer,
one exchanged, and the same family with another member as the child.
"""

import collections
import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Bool, Float64, Int, Int16, UInt64

from jaxsample.learning.structure.counting import MOST_MEMBERS, CaseCounter, Members, less_one
from jaxsample.learning.structure.problem import StructureProblem
from jaxsample.learning.structure.scores import BIT, NAT, LogEvidences, Score

Graphs: TypeAlias = Bool[np.ndarray, "parent child order"]

_MARGINS = range(0, 16, 2)
"""Steps, in bits, by which a set may trail the best one that an order allows."""
_HOPELESS = 15 * BIT
"""A set that trails a subset of itself by this much is dropped: the subset is always on offer."""
_COVERED, _MOST_LIKELY = 0.92, 2**10
_WIDENED_PER_CHILD, _WIDENED_ON_AVERAGE = 32, 3
_CROWDED = 2**12


class ParentSets(NamedTuple):
    """Scored sets for one child, the best first."""

    parents: Int16[np.ndarray, "set parent"]
    """In increasing order, padded with the number of variables."""
    scores: Score
    """BDeu, less the prior's cost for each parent."""

    def take(self, rows: np.ndarray) -> "ParentSets":
        return ParentSets(self.parents[rows], self.scores[rows])


class Ranking(NamedTuple):
    """What some orders make of one child's sets."""

    shares: Float64[np.ndarray, " set"]
    """Roughly, each set's posterior probability."""
    best: Int[np.ndarray, " order"]
    """The best set that each order allows."""

    def likeliest(self, share: float) -> Int[np.ndarray, " set"]:
        """The fewest sets that have this much of the probability, the likeliest first."""
        rows = np.argsort(-self.shares, kind="stable")
        return rows[: 1 + np.searchsorted(np.cumsum(self.shares[rows]), share)]


class Families:
    """Each variable's scored sets of parents, which grow as more sets of variables are counted."""

    def __init__(self, problem: StructureProblem) -> None:
        self.counter = CaseCounter(problem.codes, problem.weights, problem.domain.sizes)
        self.evidences = LogEvidences(self.counter, problem.ess)
        self.constraints = constraints = problem.constraints
        self.arc_cost = -round(NAT * problem.log_odds)
        self._required = [tuple(np.flatnonzero(row).tolist()) for row in constraints.required.T]
        self._allowed = [set(np.flatnonzero(row).tolist()) for row in constraints.allowed.T]
        self._extended: set[Members] = {()}
        self.evidences.count(self._required)
        self.sets = [self._smallest(child) for child in range(len(self._required))]
        self.add(self.neighbours(child, parents) for child, parents in enumerate(self._required))

    def __len__(self) -> int:
        return len(self.sets)

    def members(self, child: int, row: int) -> Members:
        return tuple(
            parent for parent in self.sets[child].parents[row].tolist() if parent < len(self)
        )

    def drop_prior(self) -> None:
        """From now on, score by BDeu alone."""
        for child, (parents, scores) in enumerate(self.sets):
            refund = self.arc_cost * (parents < len(self)).sum(axis=1)
            self.sets[child] = _merged(ParentSets(parents, scores + refund))
        self.arc_cost = 0

    def neighbours(self, child: int, parents: Members) -> list[Members]:
        """The sets of variables that are still to be counted, to score a family's neighbours."""
        family = tuple(sorted((*parents, child)))
        wanted = [family] if len(parents) < self.constraints.max_parents else []
        return list(filter(self._is_new, [*wanted, *less_one(family)]))

    def exhaust(self, most_sets: float) -> None:
        """Count all the sets of one size after another, while they are few enough.

        That finds parents that only matter together, and leaves a small problem no gap at all.
        """
        for size in range(2, min(self.constraints.max_parents, len(self) - 1) + 1):
            if (most_sets := most_sets - math.comb(len(self), size)) < 0:
                return
            self.add([itertools.combinations(range(len(self)), size)])
            most_sets /= 4 if size == 2 else 1  # three parents seldom matter only together

    def widen(self, rankings: list[Ranking], most_sets: float) -> bool:
        """Score the neighbours of each variable's likeliest sets, and say whether any were new."""
        gaps = [
            gap
            for child, ranking in enumerate(rankings)
            for gap in self.gaps(child, ranking)[:_WIDENED_PER_CHILD]
        ]
        gaps = sorted(gaps, key=lambda gap: -gap[0])[: _WIDENED_ON_AVERAGE * len(self)]
        wanted = list(dict.fromkeys(each for _, sets in gaps for each in sets))
        if not (wanted := wanted[: max(0, int(most_sets))]):
            return False
        self.sets = [_pruned(*pair, len(self)) for pair in zip(self.sets, rankings, strict=True)]
        self.add([wanted])
        return True

    def gaps(self, child: int, ranking: Ranking) -> list[tuple[float, list[Members]]]:
        """The likeliest sets whose neighbours are not all scored: their shares, and what lacks."""
        rows = ranking.likeliest(_COVERED)[:_MOST_LIKELY].tolist()
        lacking = (self.neighbours(child, self.members(child, row)) for row in rows)
        return [gap for gap in zip(ranking.shares[rows], lacking, strict=True) if gap[1]]

    def add(self, groups: Iterable[Iterable[Members]]) -> None:
        """Count sets of variables, and score every family that they and one more variable make."""
        new = list(filter(self._is_new, dict.fromkeys(itertools.chain.from_iterable(groups))))
        self.evidences.count(each for family in new for each in (family, *less_one(family)))
        self._extended.update(new)
        bases = collections.defaultdict(list)
        for family in new:
            for child, parents in zip(family, less_one(family), strict=True):
                if self._may_grow(child, parents):
                    bases[child].append((parents, family))
        for child, pairs in bases.items():
            self.sets[child] = _merged(self.sets[child], self._one_more(child, pairs))

    def rank(
        self, times: Int[np.ndarray, "variable order"], graphs: Graphs | None = None
    ) -> list[Ranking]:
        """In an order, variables come by their times. The orders are a multiple of 64.

        The first orders count once more, each with one arc of its graph in `graphs` turned round.
        """
        rankings = []
        for child in range(len(self)):
            is_before = times < times[child]
            if graphs is not None:
                is_before = np.hstack([is_before, _turned(child, is_before, graphs)])
            shares, best = self._rank(child, is_before)
            rankings.append(Ranking(shares, best[: times.shape[1]]))
        return rankings

    def graphs(self, rankings: list[Ranking], count: int) -> Graphs:
        """The best graph of each of the first orders."""
        graphs = np.zeros((len(self) + 1, len(self), count), bool)
        for child, (sets, ranking) in enumerate(zip(self.sets, rankings, strict=True)):
            graphs[sets.parents[ranking.best[:count]].T, child, np.arange(count)] = True
        return graphs[:-1]

    def arcs(self, rankings: list[Ranking]) -> Float64[np.ndarray, "parent child"]:
        """Roughly, the probability of each arc."""
        columns = [
            np.bincount(sets.parents.ravel(), ranking.shares.repeat(MOST_MEMBERS), len(self) + 1)
            for sets, ranking in zip(self.sets, rankings, strict=True)
        ]
        return np.stack(columns, axis=1)[:-1]  # the last row is of the padding

    def _rank(self, child: int, is_before: Bool[np.ndarray, "variable order"]) -> Ranking:
        parents, scores = self.sets[child]
        is_before = np.vstack([is_before, np.ones_like(is_before[0])])  # padding is always allowed
        before = np.packbits(np.ascontiguousarray(is_before), axis=1).view(np.uint64)
        allows = before[parents[:, 0]]  # a bit for each order
        for column in parents.T[1 : (parents.min(axis=0) < len(self)).sum()]:
            allows &= before[column]
        served = np.bitwise_or.accumulate(np.vstack([0 * allows[:1], allows]))

        def close(rows: np.ndarray, margin: int) -> UInt64[np.ndarray, "set word"]:
            far_better = np.searchsorted(-scores, -scores[rows] - margin * BIT)
            return allows[rows] & ~served[far_better]

        rows = np.flatnonzero(close(np.arange(len(scores)), _MARGINS[-1]).any(axis=1))
        weights = np.zeros(len(scores), np.int64)
        for margin in _MARGINS:
            orders = np.bitwise_count(close(rows, margin)).sum(axis=1, dtype=np.int64)
            weights[rows] += orders << (_MARGINS[-1] - margin)
        firsts = np.unpackbits(allows[rows].view(np.uint8), axis=1).argmax(axis=0)
        return Ranking(weights / weights.sum(), rows[firsts])

    def _is_new(self, members: Members) -> bool:
        return members not in self._extended and self.counter.can_count(members)

    def _may_grow(self, child: int, parents: Members) -> bool:
        return (
            len(parents) < self.constraints.max_parents
            and self._allowed[child].issuperset(parents)
            and set(self._required[child]).issubset(parents)
        )

    def _smallest(self, child: int) -> ParentSets:
        parents = self._required[child]
        score = self.evidences[parents][child] - self.evidences.own(parents)
        return ParentSets(self._padded([parents]), np.array([score - self.arc_cost * len(parents)]))

    def _one_more(self, child: int, pairs: list[tuple[Members, Members]]) -> ParentSets:
        """Each of some sets, given with its family, and each with any one parent more."""
        evidences, parents = self.evidences, self._padded([parents for parents, _ in pairs])
        scores = np.array([evidences[family] - evidences[parents] for parents, family in pairs])
        own = np.array(
            [evidences.own(family) - evidences.own(parents) for parents, family in pairs]
        )
        costs = self.arc_cost * (parents < len(self)).sum(axis=1)
        own, scores = own - costs, scores - (costs + self.arc_cost)[:, None]
        is_new: Bool[np.ndarray, "set variable"] = np.ones((len(pairs), len(self) + 1), bool)
        np.put_along_axis(is_new, parents, False, axis=1)
        floors = np.maximum(own, self._smallest(child).scores) - _HOPELESS - self.arc_cost
        is_kept = is_new[:, :-1] & self.constraints.allowed[:, child] & (scores > floors[:, None])
        rows, added = np.nonzero(is_kept)
        grown = parents[rows]
        grown[:, -1] = added
        return ParentSets(np.vstack([parents, np.sort(grown)]), np.append(own, scores[is_kept]))

    def _padded(self, sets: list[Members]) -> Int16[np.ndarray, "set parent"]:
        return np.array([s + (len(self._required),) * (MOST_MEMBERS - len(s)) for s in sets], "i2")


def _turned(
    variable: int, is_before: Bool[np.ndarray, "variable order"], graphs: Graphs
) -> Bool[np.ndarray, "variable order"]:
    """A variable's possible parents, if one of its arcs is reversed and all else stays.

    An order would have to move many variables for that, but a chain of graphs takes one step.
    """
    orders = np.arange(graphs.shape[-1])
    places = np.cumsum(graphs[variable] | graphs[:, variable], axis=0)
    neighbours = (places > orders % places[-1].clip(1)).argmax(axis=0)
    is_child = graphs[variable, neighbours, orders]
    turned = is_before[:, orders] | (graphs[:, neighbours, orders] & is_child)
    turned[neighbours, orders] = is_child
    return turned


def _pruned(sets: ParentSets, ranking: Ranking, count: int) -> ParentSets:
    """A crowded list loses its large sets that no order came near."""
    if len(sets.scores) <= _CROWDED:
        return sets
    sizes = (sets.parents < count).sum(axis=1)
    return sets.take((ranking.shares > 0) | (sizes <= sizes.min() + 2))


def _merged(*lists: ParentSets) -> ParentSets:
    both = ParentSets(*map(np.concatenate, zip(*lists, strict=True)))
    both = both.take(np.lexsort([*both.parents.view(np.int64).T, -both.scores]))
    return both.take(np.append(True, np.diff(both.parents.view(np.int64), axis=0).any(axis=1)))
