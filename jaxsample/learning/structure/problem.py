"""What is fixed while a structure is learned: the cases' weights, the prior and the constraints."""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float64, Int

from jaxsample.core import portable
from jaxsample.core.errors import TooLargeError
from jaxsample.learning.structure.constraints import Constraints, reachable
from jaxsample.learning.structure.counting import MOST_CELLS, Counter
from jaxsample.learning.structure.families import Families, Graph, scope
from jaxsample.learning.structure.scores import NAT, Evidences
from jaxsample.learning.structure.search import Lead, Search, keys
from jaxsample.models.variables import Variables

_PILOT_ROWS, _MANY_ROWS = 2**14, 3 * 2**14
_USUAL_SWEEPS, _LONGEST_SWEEPS = 2**7, 2**8
_HARD_FROM = 24
"""Fewer variables than this need fewer sweeps."""
_FEW_VARIABLES, _FEW_CASES = 10, 2**10
"""Within both, random orders are good enough to start from, which spares compiling a kernel."""
_FIRST_EFFORT, _LATER_BREADTH = 0.03, 0.01
"""The first way to fill the blanks is too crude for a thorough search. Later ones have leads."""


@dataclass(frozen=True)
class Problem:
    domain: Variables
    constraints: Constraints
    weights: Float64[np.ndarray, " case"]
    ess: float
    arc_odds: float
    effort: float

    def __post_init__(self) -> None:
        for name, parents in zip(self.domain.names, self.constraints.required.T, strict=True):
            if math.prod(self.domain.sizes[parents].tolist()) > MOST_CELLS:
                raise TooLargeError(
                    f"The required parents of {name!r} have over {MOST_CELLS:,} joint states."
                )

    def search(self, key: np.ndarray, codes: Int[np.ndarray, "variable case"]) -> Search:
        """Of many cases, a few first show where to look."""
        key, pilot_key = next(subkeys := keys(key)), next(subkeys)
        scale = self.effort * min(1, len(self.domain) / _HARD_FROM) ** 3
        lead = self.pilot(pilot_key, codes) if len(self.weights) >= _MANY_ROWS else None
        search = Search(key, self._families(codes), self.effort, lead)
        if len(self.domain) > _FEW_VARIABLES or self.weights.sum() > _FEW_CASES:
            search.run(4, scale * _USUAL_SWEEPS, max(8, scale * _LONGEST_SWEEPS))
        return search

    def pilot(self, key: np.ndarray, codes: np.ndarray) -> Lead:
        """Where a broad but quick search leads. Of many cases it takes a few."""
        rows = np.arange(count := len(self.weights))
        if count >= _MANY_ROWS:
            rows, stride = rows[:_PILOT_ROWS], count // _PILOT_ROWS
            rows = rows * stride + rows % stride
        search = Search(key, self._families(codes, rows), self.effort)
        search.run(4, 2**5, 2**5)
        return search.lead()

    def follow(self, key: np.ndarray, codes: np.ndarray, lead: Lead | None) -> Search:
        """A short search, which builds on an earlier one."""
        effort, breadth = (1, _LATER_BREADTH) if lead else (_FIRST_EFFORT, 1)
        search = Search(key, self._families(codes), effort, lead, breadth)
        sweeps = min(len(self.domain), 2**5)
        search.run(sweeps if lead else 4, sweeps, sweeps)
        return search

    @functools.cached_property
    def log_odds(self) -> float:
        return float(portable.log(np.array(self.arc_odds)))

    def permits(self, graph: Graph) -> bool:
        allowed, required, max_parents, _ = self.constraints
        cells = np.where(graph, self.domain.sizes[:, None], 1.0).prod(axis=0)
        return bool(
            ((required <= graph) & (graph <= allowed)).all()
            and graph.sum(axis=0).max() <= max_parents
            and cells.max() <= MOST_CELLS
            and not (graph & reachable(graph).T).any()
        )

    def counts(
        self, codes: np.ndarray, graph: Graph, children: Iterable[int] = (), is_used: Any = True
    ) -> list[Any]:
        """The Dirichlet posterior of some tables, by default of all, given complete cases."""
        tables, weights = [], self.weights * is_used
        for child in children or range(len(graph)):
            shape = self.domain.sizes[family := scope(graph, child)]
            cells = np.ravel_multi_index(tuple(codes[family]), shape)
            counts = np.bincount(cells, weights, shape.prod())
            tables.append(counts.reshape(shape) + self.ess / shape.prod())
        return tables

    def _families(self, codes: np.ndarray, rows: Any = slice(None)) -> Families:
        counter = Counter(codes[:, rows], self.weights[rows], self.domain.sizes)
        return Families(Evidences(counter, self.ess), self.constraints, -round(NAT * self.log_odds))
