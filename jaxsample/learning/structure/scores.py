"""The BDeu score (Buntine 1991; Heckerman, Geiger and Chickering 1995), in integers.

Under BDeu the table of any set of variables has a uniform Dirichlet prior, whose counts add up to
the equivalent sample size. With E(S) for the log evidence of the columns S under that prior,

    score(child, parents) = E(parents + child) - E(parents).

Each E is rounded once, so graphs that no data can tell apart score exactly alike.
"""

import math
from collections.abc import Iterable
from typing import TypeAlias

import jax
import numpy as np
from jaxtyping import Int, Int64

from jaxsample.core import portable
from jaxsample.core.portable import Floats
from jaxsample.learning.structure import counting
from jaxsample.learning.structure.counting import MOST_CELLS, MOST_MEMBERS, Batch, Cases, Members
from jaxsample.runtime.workers import in_order

Score: TypeAlias = Int64[np.ndarray, "..."]

BIT = 2**20
"""The score of a factor of 2."""
NAT = BIT / 0.6931471805599453

_TABULATED_COUNTS = 2**11
_STIRLING_FROM = 8


class Evidences(dict[Members, Score]):
    """For each set S that has been counted, E(S + u) for every variable u."""

    def __init__(self, codes: np.ndarray, weights: Floats, sizes: np.ndarray, ess: float) -> None:
        self.sizes, self._ess = sizes, ess
        # Fractions of a case are counted in the finest unit in which the total fits an int32.
        exponent = math.frexp(math.fsum(weights))[1] - 30 if (weights % 1).any() else 0
        self._unit, units = 2.0**exponent, np.rint(np.ldexp(weights, -exponent)).astype(np.int64)
        self._cases = jax.device_put(Cases.of(codes, units, sizes))
        self._of_nothing = self._terms(np.ones(1), units.sum(keepdims=True))[0]
        self._tables: dict[int, Score] = {}
        self.work_per_set = (len(weights) + _TABULATED_COUNTS) * (int(sizes.sum()) + 64)

    def own(self, members: Members) -> int:
        """E of a set that has been counted."""
        return self[members][members[0]] if members else self._of_nothing

    def can_count(self, members: Members) -> bool:
        return len(members) <= MOST_MEMBERS and self._num_cells(members) <= MOST_CELLS

    def count(self, sets: Iterable[Members]) -> None:
        """Add those of the sets that are new and not too large."""
        if new := [
            each for each in dict.fromkeys(sets) if each not in self and self.can_count(each)
        ]:
            found = in_order(self._of_batch, counting.batches(new, self.sizes))
            self.update(zip(new, np.concatenate(list(found)), strict=True))

    def _num_cells(self, members: Members) -> int:
        return math.prod(self.sizes[list(members)].tolist())

    def _of_batch(self, batch: Batch) -> Int64[np.ndarray, "set variable"]:
        sizes, size = self.sizes, int(batch.num_sets)
        members, starts = batch.members[:size], batch.starts[:size]
        sets, places = np.nonzero(batch.strides[:size])
        added = np.tile(sizes, (size, 1))
        added[sets, members[sets, places]] = 1  # a member adds no cells to its own set
        own_cells = np.where(batch.strides[:size] > 0, sizes[members], 1).prod(axis=1)
        num_cells, kinds = np.unique(added * own_cells[:, None], return_inverse=True)

        counts = np.asarray(counting.count(self._cases, batch))[:, : sizes.sum()]
        cells = np.flatnonzero(counts[:, : sizes[0]].any(axis=1))  # empty cells add nothing
        counts, set_of_cell = counts[cells], np.searchsorted(starts, cells, side="right") - 1
        kinds = kinds.reshape(added.shape).repeat(sizes, axis=1)[set_of_cell]
        tables = np.concatenate([self._table(each) for each in num_cells.tolist()])
        terms = tables[kinds * _TABULATED_COUNTS + counts % _TABULATED_COUNTS]
        large = np.nonzero(counts >= _TABULATED_COUNTS)
        terms[large] = self._terms(num_cells[kinds[large]], counts[large])
        by_set = np.add.reduceat(terms, np.searchsorted(cells, starts))
        return np.add.reduceat(by_set, np.cumsum(sizes) - sizes, axis=1)

    def _table(self, num_cells: int) -> Score:
        if num_cells not in self._tables:
            self._tables[num_cells] = self._terms(np.array(num_cells), np.arange(_TABULATED_COUNTS))
        return self._tables[num_cells]

    def _terms(self, num_cells: Int[np.ndarray, "..."], counts: Int[np.ndarray, "..."]) -> Score:
        """log Gamma(prior + count) - log Gamma(prior), for cells of tables of these sizes."""
        prior = self._ess / num_cells
        logs = _log_gamma(prior + counts * self._unit) - _log_gamma(prior)
        return np.rint(logs * NAT).astype(np.int64)


def _log_gamma(x: Floats) -> Floats:
    """Up to a constant, by Stirling's series. Unlike SciPy's, it is the same on every machine."""
    rising = math.prod(x + step for step in range(_STIRLING_FROM))
    x = x + _STIRLING_FROM
    inverse_square = 1 / (x * x)
    series = (1 / 12 - inverse_square * (1 / 360 - inverse_square / 1260)) / x
    return (x - 0.5) * portable.log(x) - x + series - portable.log(np.asarray(rising))
