"""Solve the rows of a table, together or one by one, and record what became of each."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from jaxsample.core.errors import BudgetError, ImpossibleEvidenceError, UnreliableAnswerError
from jaxsample.learning.cases.elimination import CaseEliminator
from jaxsample.networks.elimination.factorisation import Factorisation
from jaxsample.results.estimate import Basis
from jaxsample.runtime.workers import progress_bar

_STATUSES = pd.CategoricalDtype(["ok", "impossible", "unreliable"])
_OK, _IMPOSSIBLE, _UNRELIABLE, _PENDING = 0, 1, 2, -1
_BASES = pd.CategoricalDtype(list(map(str, Basis)))


class Outcomes:
    """`may_sample` says whether the model is too large for every row to be surely exact."""

    def __init__(self, num_rows: int, may_sample: bool = False) -> None:
        self._statuses, self._bases = np.full((2, num_rows), _PENDING, np.int8)
        self._may_sample, self.log_totals = may_sample, np.full(num_rows, np.nan)
        """Of each row: log P(cells), or the bound on the log weight of its explanation."""

    def note_exact(self, rows: int | np.ndarray, log_totals: float | np.ndarray) -> None:
        self.log_totals[rows] = log_totals
        self._statuses[rows] = np.where(log_totals == -np.inf, _IMPOSSIBLE, _OK)
        self._bases[rows] = list(Basis).index(Basis.EXACT)

    def solve_pending(
        self,
        eliminator: CaseEliminator,
        codes: np.ndarray,
        together: Callable[[np.ndarray, Factorisation], None],
        alone: Callable[[int], Basis],
    ) -> None:
        """Call `together` on batches of rows and their conditionals, or else `alone` on each row.

        A row that fails does not stop the others.
        """

        def solve_batch(rows: np.ndarray) -> None:
            found = eliminator.factorise(codes[rows])
            together(rows, found)
            self.note_exact(rows, found.log_bound)

        rows = np.flatnonzero(self._statuses == _PENDING)
        if eliminator.is_worth_sharing:
            eliminator.in_batches(rows, solve_batch)
            return
        with progress_bar("Solving", len(rows), "cases") as bar:
            for row in rows.tolist():
                try:
                    self._statuses[row], self._bases[row] = _OK, list(Basis).index(alone(row))
                except ImpossibleEvidenceError:
                    self.note_exact(row, -np.inf)
                except (BudgetError, UnreliableAnswerError):
                    self._statuses[row] = _UNRELIABLE
                bar.update()

    @property
    def failed(self) -> np.ndarray:
        return self._statuses != _OK

    @property
    def status(self) -> pd.Categorical:
        return pd.Categorical.from_codes(self._statuses, dtype=_STATUSES)

    @property
    def basis(self) -> pd.Categorical:
        return pd.Categorical.from_codes(self._bases, dtype=_BASES)

    def columns(self, repeats: int = 1) -> dict[str, pd.Categorical]:
        """For a table of results: `status`, and before it `basis` if that may vary."""
        basis = {"basis": self.basis.repeat(repeats)} if self._may_sample else {}
        return basis | {"status": self.status.repeat(repeats)}
