"""The collapsed likelihood, log p(words, assignments | alpha, beta), and its gradient.

It is a product of Dirichlet-multinomials, one for each document and one for each topic. Most
counts are 0 and most others repeat, so everything is computed from a census of the counts.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float64, Int64, Integer

from jaxsample.runtime.workers import spans

_CELLS_AT_ONCE = 2**20

# Importing scipy.special would add a tenth to the time of a small fit.
_log_gamma = np.vectorize(math.lgamma, otypes=[np.float64])


class Tally(NamedTuple):
    """The positive counts of a table: `times[i]` cells of column `column[i]` hold `value[i]`."""

    column: Int64[np.ndarray, " kinds"]
    value: Int64[np.ndarray, " kinds"]
    times: Float64[np.ndarray, " kinds"]

    @classmethod
    def of(cls, table: Integer[np.ndarray, "rows columns"]) -> Self:
        num_rows, num_columns = table.shape
        found = []
        for rows in spans(0, num_rows, max(1, _CELLS_AT_ONCE // num_columns)):
            slab = table[rows.start : rows.stop].ravel()
            cells = np.flatnonzero(slab != 0)
            kinds = slab[cells].astype(np.int64) * num_columns + cells % num_columns
            found.append(np.unique(kinds, return_counts=True))
        kinds, times = map(np.concatenate, zip(*found, strict=True))
        kinds, which = np.unique(kinds, return_inverse=True)
        return cls(kinds % num_columns, kinds // num_columns, np.bincount(which, times))

    def rise(self, function: Callable, prior: np.ndarray) -> Float64[np.ndarray, " columns"]:
        """For each column, the sum over its cells of function(value + prior) - function(prior)."""
        rises = function(self.value + prior[self.column]) - function(prior)[self.column]
        return np.bincount(self.column, self.times * rises, len(prior))


class DirichletMultinomial(NamedTuple):
    """Rows of counts, each from a multinomial whose probabilities have one Dirichlet prior."""

    cells: Tally
    row_sums: Tally
    copies: int
    """How many categories share each parameter of the prior."""

    def log_likelihood(self, prior: np.ndarray) -> float:
        gained, lost = self._rises(_log_gamma, prior)
        return float(gained.sum() - lost)

    def slopes(self, prior: np.ndarray) -> tuple[np.ndarray, float]:
        """The gradient with respect to the prior is the first of these less the second."""
        from scipy.special import digamma

        gained, lost = self._rises(digamma, prior)
        return gained, self.copies * lost

    def _rises(self, function: Callable, prior: np.ndarray) -> tuple[np.ndarray, float]:
        total = self.copies * prior.sum(keepdims=True)
        return self.cells.rise(function, prior), self.row_sums.rise(function, total)[0]


class Census(NamedTuple):
    """All that the collapsed likelihood needs to know of the assignments."""

    documents: DirichletMultinomial
    """Its prior is alpha."""
    topics: DirichletMultinomial
    """Its prior is `[beta]`."""

    @classmethod
    def of(
        cls,
        doc_topic: Integer[np.ndarray, "documents topics"],
        word_topic: Integer[np.ndarray, "words topics"],
    ) -> Self:
        by_topic = Tally.of(doc_topic)
        lengths = doc_topic.sum(axis=1, dtype=np.int32)
        sizes = np.bincount(by_topic.column, by_topic.value * by_topic.times).astype(np.int64)
        return cls(
            DirichletMultinomial(by_topic, _pooled(lengths), 1),
            DirichletMultinomial(_pooled(word_topic), _pooled(sizes), len(word_topic)),
        )

    def log_joint(self, alpha: np.ndarray, beta: float) -> float:
        return self.documents.log_likelihood(alpha) + self.topics.log_likelihood(np.array([beta]))


def _pooled(counts: np.ndarray) -> Tally:
    return Tally.of(counts.reshape(-1, 1))
