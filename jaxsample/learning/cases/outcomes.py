"""What became of each row of a table: whether it has an answer, and what that rests on."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from jaxsample.core.errors import BudgetError, ImpossibleEvidenceError, UnreliableAnswerError
from jaxsample.results.estimate import Basis
from jaxsample.runtime.workers import progress_bar

_STATUSES = pd.CategoricalDtype(["ok", "impossible", "unreliable"])
_OK, _IMPOSSIBLE, _UNRELIABLE, _PENDING = 0, 1, 2, -1
_BASES = pd.CategoricalDtype(list(map(str, Basis)))


class Outcomes:
    """`may_sample` says whether the model is too large for every row to be surely exact."""

    def __init__(self, num_rows: int, may_sample: bool = False) -> None:
        self._statuses, self._bases = np.full((2, num_rows), _PENDING, np.int8)
        self._may_sample = may_sample

    def pending(self) -> np.ndarray:
        return np.flatnonzero(self._statuses == _PENDING)

    def note_exact(self, rows: np.ndarray, log_evidence: np.ndarray) -> None:
        self._statuses[rows] = np.where(log_evidence == -np.inf, _IMPOSSIBLE, _OK)
        self._bases[rows] = list(Basis).index(Basis.EXACT)

    def solve_each(self, solve: Callable[[int], Basis]) -> None:
        """Call `solve` for each pending row. One that fails does not stop the others."""
        rows = self.pending().tolist()
        with progress_bar("Solving", len(rows), "cases") as bar:
            for row in rows:
                try:
                    self._statuses[row], self._bases[row] = _OK, list(Basis).index(solve(row))
                except ImpossibleEvidenceError:
                    self.note_exact(np.array(row), np.array(-np.inf))
                except (BudgetError, UnreliableAnswerError):
                    self._statuses[row] = _UNRELIABLE
                bar.update()

    @property
    def failed(self) -> np.ndarray:
        return self._statuses != _OK

    @property
    def impossible(self) -> np.ndarray:
        return self._statuses == _IMPOSSIBLE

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
