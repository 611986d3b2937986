"""The answers for a table of cases."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxsample.core.display import counted, first_of, html_table, shortened
from jaxsample.core.errors import ArgumentError
from jaxsample.formats.cases import beside
from jaxsample.learning.cases.outcomes import Outcomes
from jaxsample.models.variables import Variables
from jaxsample.results import frames

_CASES_SHOWN, _STATES_SHOWN = 5, 10


@dataclass(frozen=True, eq=False, repr=False)
class CaseAnswers:
    """Marginals for each case. They are missing for a case whose `status` is not `ok`."""

    domain: Variables
    targets: Sequence[int]
    index: pd.Index
    probabilities: np.ndarray
    """A row for each case, and a column for each state of each target in turn."""
    stderrs: np.ndarray
    log_evidences: np.ndarray
    outcomes: Outcomes
    others: pd.DataFrame
    """The cases' columns that are no variables, such as IDs."""

    def __len__(self) -> int:
        return len(self.index)

    def __repr__(self) -> str:
        return f"<{self._title}>"

    def _repr_html_(self) -> str:
        labels = self._labels()
        shown = labels[:_STATES_SHOWN]
        rows = [
            [shortened(case), str(outcome), *(f"{value:.4g}" for value in values[: len(shown)])]
            for case, outcome, values in zip(
                self.index[:_CASES_SHOWN], self.status, self.probabilities, strict=False
            )
        ]
        notes = first_of(len(rows), len(self), "case"), first_of(len(shown), len(labels), "state")
        return html_table(self._title, ["case", "status", *map(shortened, shown)], rows, *notes)

    @property
    def _title(self) -> str:
        statuses, bases = (
            ", ".join(f"{n:,} {name}" for name, n in column.value_counts().items() if n)
            for column in (self.status, self.basis)
        )
        title = f"CaseAnswers for {counted(len(self.targets), 'variable')}"
        return f"{title}: {statuses or 'no cases'}" + f" (basis: {bases})" * bool(bases)

    @property
    def status(self) -> pd.Series:
        """`ok`, `impossible` (proved) or `unreliable` (sampling gave no trustworthy answer)."""
        return pd.Series(self.outcomes.status, self.index, name="status", copy=True)

    @property
    def basis(self) -> pd.Series:
        """What each answer rests on: `exact`, `bounded`, `unbounded` or `chains`."""
        return pd.Series(self.outcomes.basis, self.index, name="basis", copy=True)

    @property
    def log_evidence(self) -> pd.Series:
        return pd.Series(self.log_evidences, self.index, name="log_evidence", copy=True)

    def marginal(self, variable: str) -> pd.DataFrame:
        """A row for each case, and a column for each state."""
        return self._frame(variable, self.probabilities)

    def stderr(self, variable: str) -> pd.DataFrame:
        return self._frame(variable, self.stderrs)

    def to_pandas(self) -> pd.DataFrame:
        """The cases' other columns, `status`, `log_evidence`, and one for each `variable=state`."""
        table = pd.DataFrame(self.probabilities, self.index, self._labels(), copy=True)
        table.insert(0, "log_evidence", self.log_evidences)
        for name, column in self.outcomes.columns().items():
            table.insert(0, name, column)  # type: ignore[arg-type]
        return beside(self.others, table)

    def _labels(self) -> list[str]:
        names, states = self.domain.names, self.domain.states
        return [f"{names[target]}={state}" for target in self.targets for state in states[target]]

    def _frame(self, variable: str, values: np.ndarray) -> pd.DataFrame:
        index = self.domain.index(variable)
        if index not in self.targets:
            raise ArgumentError(f"{variable!r} was not among the targets of this query.")
        start = self.domain.sizes[list(self.targets[: self.targets.index(index)])].sum()
        states = frames.state_index(self.domain.states[index], variable)
        return pd.DataFrame(values[:, start : start + len(states)], self.index, states, copy=True)
