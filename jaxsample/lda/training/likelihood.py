"""The collapsed likelihood, log p(words, assignments | alpha, beta), and its gradient.

It is a product of Dirichlet-multinomials, one for each document and one for each topic. Most
counts are 0 and most others repeat, so everything is computed from a census of the counts.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import scipy
from jaxtyping import Float64, Int64, Integer

# Importing scipy.special would add a tenth to the time of a small fit.
_log_gamma = np.vectorize(math.lgamma, otypes=[np.float64])


class Tally(NamedTuple):
    """The positive counts of a table: `times[i]` cells of column `column[i]` hold `value[i]`."""

    column: Int64[np.ndarray, " kinds"]
    value: Int64[np.ndarray, " kinds"]
    times: Float64[np.ndarray, " kinds"]

    @classmethod
    def of(
        cls,
        table: Integer[np.ndarray, "rows columns"],
        histogram: Integer[np.ndarray, "values columns"] | None = None,
    ) -> Self:
        """The tally of `table`, and of more rows, which hold each value so often in each column."""
        row, column = table.nonzero()
        parts = [(column, table[row, column], np.ones(len(row)))]
        if histogram is not None:
            below, column = histogram[1:].nonzero()
            parts.append((column, below + 1, histogram[1:][below, column]))
        return cls(*map(np.concatenate, zip(*parts, strict=True))).merged()

    def merged(self) -> Self:
        """With each pair of a column and a value listed once."""
        kinds, which = np.unique(self.column << 32 | self.value, return_inverse=True)
        return type(self)(kinds >> 32, kinds % 2**32, np.bincount(which, self.times))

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
        gained, lost = self._rises(scipy.special.digamma, prior)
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
    def of(cls, by_document: Tally, by_word: Tally, lengths: Tally, num_words: int) -> Self:
        """From the tallies of n_dk, of n_wk, and of the documents' lengths."""
        sizes = np.bincount(by_word.column, by_word.value * by_word.times).astype(np.int64)
        pooled = by_word._replace(column=np.zeros_like(by_word.column)).merged()
        return cls(
            DirichletMultinomial(by_document, lengths, 1),
            DirichletMultinomial(pooled, Tally.of(sizes[:, None]), num_words),
        )

    def log_joint(self, alpha: np.ndarray, beta: float) -> float:
        return self.documents.log_likelihood(alpha) + self.topics.log_likelihood(np.array([beta]))
