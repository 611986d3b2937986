"""The BDeu score (Buntine 1991; Heckerman, Geiger and Chickering 1995), in integers.

Under BDeu the table of any set of variables has a uniform Dirichlet prior, whose counts add up to
the equivalent sample size. With E(S) for the log evidence of the columns S under that prior,

    score(child, parents) = E(parents + child) - E(parents).

Each E is rounded once, so graphs that no data can tell apart score exactly alike.
"""

import math
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
from jaxtyping import Int, Int64

from jaxsample.core import portable
from jaxsample.core.portable import Floats
from jaxsample.learning.structure.counting import CaseCounter, ContingencyTables, Members

Score: TypeAlias = Int64[np.ndarray, "..."]

BIT = 2**20
"""The score of a factor of 2."""
NAT = BIT / 0.6931471805599453

_TABULATED_COUNTS = 2**11
_STIRLING_FROM = 8


class LogEvidences(dict[Members, Score]):
    """For each set S that has been counted, E(S + u) for every variable u."""

    def __init__(self, counter: CaseCounter, ess: float) -> None:
        self._counter, self._ess = counter, ess
        self._of_nothing = self._terms(np.ones(1), np.array([counter.total]))[0]
        self._tables: dict[int, Score] = {}
        self.work_per_set = (counter.num_cases + _TABULATED_COUNTS) * int(counter.sizes.sum() + 64)

    def own(self, members: Members) -> int:
        """E of a set that has been counted."""
        return self[members][members[0]] if members else self._of_nothing

    def count(self, sets: Iterable[Members]) -> None:
        """Add those of the sets that are new and not too large."""
        new = [each for each in dict.fromkeys(sets) if each not in self]
        self.update(self._counter.sums(new, self._of_cells))

    def _of_cells(self, tables: ContingencyTables) -> Int64[np.ndarray, "cell indicator"]:
        (sets, counts, set_of_cell), sizes = tables, self._counter.sizes
        cells = np.outer([self._counter.num_cells(members) for members in sets], sizes)
        for row, members in zip(cells, map(list, sets), strict=True):
            row[members] //= sizes[members]  # a member adds no cells to its own set
        num_cells, kinds = np.unique(cells, return_inverse=True)
        kinds = kinds.reshape(cells.shape).repeat(sizes, axis=1)[set_of_cell]
        tabulated = np.concatenate([self._table(each) for each in num_cells.tolist()])
        terms = tabulated[kinds * _TABULATED_COUNTS + counts % _TABULATED_COUNTS]
        large = np.nonzero(counts >= _TABULATED_COUNTS)
        terms[large] = self._terms(num_cells[kinds[large]], counts[large])
        return terms

    def _table(self, num_cells: int) -> Score:
        if num_cells not in self._tables:
            self._tables[num_cells] = self._terms(np.array(num_cells), np.arange(_TABULATED_COUNTS))
        return self._tables[num_cells]

    def _terms(self, num_cells: Int[np.ndarray, "..."], counts: Int[np.ndarray, "..."]) -> Score:
        """log Gamma(prior + count) - log Gamma(prior), for cells of tables of these sizes."""
        prior = self._ess / num_cells
        logs = _log_gamma(prior + counts * self._counter.unit) - _log_gamma(prior)
        return np.rint(logs * NAT).astype(np.int64)


def log_evidence(tables: list[Floats], ess: float) -> float:
    """BDeu in nats, of the families with these posterior counts."""
    cells, signs = [], []
    for table in tables:
        for sign, counts in (1, table.ravel()), (-1, np.cumsum(table, axis=-1)[..., -1].ravel()):
            cells += [counts, np.array([ess / counts.size])]
            signs += [np.full(counts.size, sign), np.array([-sign * counts.size])]
    return math.fsum((np.concatenate(signs) * _log_gamma(np.concatenate(cells))).tolist())


def _log_gamma(x: Floats) -> Floats:
    """Up to a constant, by Stirling's series. Unlike SciPy's, it is the same on every machine."""
    rising = math.prod(x + step for step in range(_STIRLING_FROM))
    x = x + _STIRLING_FROM
    inverse_square = 1 / (x * x)
    series = (1 / 12 - inverse_square * (1 / 360 - inverse_square / 1260)) / x
    return (x - 0.5) * portable.log(x) - x + series - portable.log(np.asarray(rising))
