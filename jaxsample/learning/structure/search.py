"""Find the good orders of the variables, and score the families that they call for, in turns."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jaxtyping import UInt32

from jaxsample.core.bits import Purpose, derive_on_host
from jaxsample.learning.structure import orders
from jaxsample.learning.structure.counting import Members
from jaxsample.learning.structure.families import Families, Graphs, Ranking
from jaxsample.learning.structure.problem import StructureProblem
from jaxsample.learning.structure.scores import BIT, Score
from jaxsample.runtime.chains import ChainDriver
from jaxsample.runtime.devices import using
from jaxsample.runtime.groups import Groups
from jaxsample.runtime.kernel import Kernel
from jaxsample.runtime.thinning import Thinning
from jaxsample.runtime.workers import mesh_for_steps

NUM_CHAINS = 64

_LEVELS_KEPT = [14, 13, 11, 9, 6, 3, 0]
"""Warm orders keep the families on offer that lie between one good graph and another."""
_EXHAUSTIVE_WORK, _COUNTING_WORK = 2e10, 1e12
"""A core counts about 1e10 in a second; see `LogEvidences.work_per_set`."""
_USUAL_ROWS, _MOST_GROWTH = 5_000, 7
"""The exhaustive work grows with the rows, so that more cases do not mean fewer sets."""
_WIDENINGS, _LAST_SWEEPS = 2, 2**5
_MANY_SETS = 2**19
"""Beyond this many scored sets, more are scored only while the best graph improves."""
_AGREEING, _CLOSE = NUM_CHAINS // 4, 4 * BIT
_PILOT_ROWS, _MANY_ROWS = 2**14, 3 * 2**14
_USUAL_SWEEPS, _LONGEST_SWEEPS = 2**7, 2**8
_HARD_FROM = 24
"""Fewer variables than this need fewer sweeps."""
_FEW_VARIABLES, _FEW_CASES = 10, 2**10
"""Within both, random orders are good enough to start from, which spares compiling a kernel."""
_FIRST_EFFORT, _LATER_BREADTH = 0.03, 0.01
"""The first way to fill the blanks is too crude for a thorough search. Later ones have hints."""


class SearchHints(NamedTuple):
    """What one search passes to the next, on similar cases."""

    times: UInt32[np.ndarray, "variable order"]
    families: list[tuple[int, Members]]


class Search:
    """The best `NUM_CHAINS` orders so far come first in `times`, and a sample of warm ones next."""

    def __init__(
        self,
        key: np.ndarray,
        problem: StructureProblem,
        hints: SearchHints | None,
        breadth: float = 1,
    ) -> None:
        """`breadth` scales only the work of counting all the small sets."""
        self.problem, self._keys, effort = problem, split_key(key), problem.effort
        self.families = families = Families(problem)
        self._record, self._sweeps = -np.inf, 1
        per_set = families.evidences.work_per_set
        affordable = effort * _COUNTING_WORK / per_set / (8 if hints else 1)
        self._most_sets = affordable + 8 * len(families)
        growth = np.clip(len(problem.weights) / _USUAL_ROWS, 1, _MOST_GROWTH)
        families.exhaust(effort * breadth * growth * _EXHAUSTIVE_WORK / per_set)
        if hints:
            families.add(families.neighbours(*family) for family in hints.families)
            self.times = hints.times
        else:
            chains = np.arange(NUM_CHAINS * (1 + len(_LEVELS_KEPT)), dtype=np.uint32)
            bands = orders.start_bands(problem.constraints)
            self.times = orders.random_times(next(self._keys), bands, chains)
        self._widen(None)

    def run(self, shortest: int, usual: float, longest: float) -> None:
        """Anneal with `shortest` sweeps at each temperature, and then ever more slowly.

        After `usual` sweeps it stops as soon as many runs agree on the best score.
        """
        sweeps, before = shortest, None
        while True:
            self._anneal(sweeps)
            scores = self.scores()
            is_settled = before == scores[0] and scores[_AGREEING - 1] >= scores[0] - _CLOSE
            if 2 * sweeps > (usual if is_settled else longest):
                return
            sweeps, before = 2 * sweeps, scores[0]

    def drop_prior(self) -> None:
        """Go on to look for the best graph by BDeu alone."""
        self.families.drop_prior()
        self._record = -np.inf
        self._widen(None, 0)
        self._anneal(min(self._sweeps, _LAST_SWEEPS))

    def scores(self, rankings: list[Ranking] | None = None) -> Score:
        """Of the best graph that each order allows."""
        pairs = zip(self.families.sets, rankings or self.rankings, strict=True)
        return np.sum([sets.scores[ranking.best] for sets, ranking in pairs], axis=0)

    def hints(self) -> SearchHints:
        """A family that any member may head is likely for none, but the best graph has it."""
        likely = [
            (child, self.families.members(child, row))
            for child, ranking in enumerate(self.rankings)
            for row in np.union1d(ranking.likeliest(0.5)[:2], ranking.best[0]).tolist()
        ]
        return SearchHints(self.times, likely)

    def _anneal(self, sweeps: int) -> None:
        self._sweeps = sweeps
        plan = orders.plan_orders(self.families, self.rankings, sweeps)
        chains = start_chains(next(self._keys), orders.KERNEL, plan)
        kept = chains.run(Thinning(orders.NUM_LEVELS, 0, sweeps), keep=_times).kept
        rivals = np.hstack([kept[-1], self.times[:, :NUM_CHAINS]])
        rankings = self.families.rank(rivals)
        scores = self.scores(rankings)
        best = np.argsort(-scores, kind="stable")[:NUM_CHAINS]
        self.times = np.hstack([rivals[:, best], *kept[_LEVELS_KEPT]])
        is_wide = sum(len(sets.scores) for sets in self.families.sets) > _MANY_SETS
        is_stale = scores[best[0]] <= self._record
        self._record = int(scores[best[0]])
        graphs = self.families.graphs(rankings, rivals.shape[1])[..., best]
        self._widen(graphs, 0 if is_wide and is_stale else _WIDENINGS)

    def _widen(self, graphs: Graphs | None, times: int = _WIDENINGS) -> None:
        families = self.families
        self.rankings = families.rank(self.times, graphs)
        for _ in range(times):
            if not families.widen(self.rankings, (self._most_sets - len(families.evidences)) / 3):
                break
            self.rankings = families.rank(self.times, graphs)


def thorough_search(key: np.ndarray, problem: StructureProblem) -> Search:
    """Of many cases, a few first show where to look."""
    key, pilot_key = next(subkeys := split_key(key)), next(subkeys)
    scale = problem.effort * min(1, len(problem.domain) / _HARD_FROM) ** 3
    hints = pilot_search(pilot_key, problem) if len(problem.weights) >= _MANY_ROWS else None
    search = Search(key, problem, hints)
    if len(problem.domain) > _FEW_VARIABLES or problem.weights.sum() > _FEW_CASES:
        search.run(4, scale * _USUAL_SWEEPS, max(8, scale * _LONGEST_SWEEPS))
    return search


def pilot_search(key: np.ndarray, problem: StructureProblem) -> SearchHints:
    """Hints from a broad but quick search. Of many cases it takes a few."""
    if (count := len(problem.weights)) >= _MANY_ROWS:
        rows, stride = np.arange(_PILOT_ROWS), count // _PILOT_ROWS
        rows = rows * stride + rows % stride
        problem = problem._replace(codes=problem.codes[:, rows], weights=problem.weights[rows])
    search = Search(key, problem, hints=None)
    search.run(4, 2**5, 2**5)
    return search.hints()


def short_search(key: np.ndarray, problem: StructureProblem, hints: SearchHints | None) -> Search:
    """For one way to fill the blanks. It builds on the search for the way before."""
    effort, breadth = (1, _LATER_BREADTH) if hints else (_FIRST_EFFORT, 1)
    search = Search(key, problem._replace(effort=effort), hints, breadth)
    sweeps = min(len(problem.domain), 2**5)
    search.run(sweeps if hints else 4, sweeps, sweeps)
    return search


def split_key(key: np.ndarray) -> Iterator[np.ndarray]:
    """As many independent keys as are asked for."""
    return (derive_on_host(key, Purpose.REPLICATE, k) for k in range(2**32))


def start_chains(key: np.ndarray, kernel: Kernel, plan: Any, *starts: np.ndarray) -> ChainDriver:
    """Both kernels take many short turns, which suit a CPU better than an accelerator."""
    with using(mesh_for_steps(NUM_CHAINS)):
        return ChainDriver(key, kernel, plan, Groups(NUM_CHAINS), *starts)


def _times(_: orders.OrderPlan, state: orders.OrderState) -> Array:
    return state.times
