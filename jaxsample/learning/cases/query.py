"""Posterior marginals for each row of a table."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxsample.core.bits import host_key
from jaxsample.core.checks import require_between, require_memory
from jaxsample.core.display import counted, first_of, html_table, shortened
from jaxsample.core.errors import ArgumentError
from jaxsample.formats.cases import beside
from jaxsample.learning.cases.circuit.running import solve_by_circuit
from jaxsample.learning.cases.elimination import plan_cases
from jaxsample.learning.cases.outcomes import Outcomes
from jaxsample.learning.cases.table import Cases, CaseTable
from jaxsample.models.network import Network
from jaxsample.models.variables import Variables
from jaxsample.networks import arguments
from jaxsample.networks.arguments import MEMORY_BUDGET
from jaxsample.networks.elimination.factorisation import Factorisation
from jaxsample.networks.query import query
from jaxsample.networks.request import Interventions, Request
from jaxsample.results import frames
from jaxsample.results.estimate import Basis

_CASES_SHOWN, _STATES_SHOWN = 5, 10


def query_cases(
    key: Any,
    net: Network,
    cases: Cases,
    targets: str | Iterable[str] | None = None,
    *,
    do: Interventions | None = None,
    tolerance: float = 0.01,
    memory_budget: int = MEMORY_BUDGET,
    max_draws: int | None = None,
) -> CaseAnswers:
    """The marginals of `targets`, by default of all variables, given each row's filled cells.

    `cases` is a data frame or a CSV or Parquet file. An intervention replaces what the table
    records for its variable. Rows are solved exactly and together if the model's elimination is
    small, and otherwise one by one, as by `query`, each within `max_draws`.
    """
    key, table = host_key(key), CaseTable.of(net, cases, do)
    net, request = table.net, Request.of(table.net, memory_budget=memory_budget)
    indices = tuple(range(len(net)) if targets is None else arguments.targets(net, targets))
    require_between("tolerance", tolerance, 0, 1)
    arguments.draw_budget(max_draws, 1)
    shape = len(table), int(net.sizes[list(indices)].sum())
    require_memory(16 * shape[0] * shape[1], "The answers", "Name fewer targets or rows.")
    values, errors = np.empty(shape), np.zeros(shape)
    request = request._replace(targets=indices)
    eliminator = plan_cases(request, table.variables)
    outcomes = Outcomes(len(table), may_sample=not eliminator.fits)

    def together(rows: np.ndarray, found: Factorisation) -> None:
        values[rows] = eliminator.marginals(found, indices)

    def alone(row: int) -> Basis:
        answer = query(
            table.keys(key, row), net, [net.variables[i] for i in indices],
            evidence=table.findings(row), tolerance=tolerance, memory_budget=memory_budget,
            max_draws=max_draws,
        )  # fmt: skip
        values[row], errors[row] = answer.probabilities, answer.stderrs
        outcomes.log_totals[row] = answer.log_evidence
        return answer.basis

    for rows, log_evidence, marginals in solve_by_circuit(key, request, table):
        values[rows] = marginals
        outcomes.note_exact(rows, log_evidence)
    outcomes.solve_pending(eliminator, table.codes, together, alone)
    values[outcomes.failed] = errors[outcomes.failed] = np.nan
    return CaseAnswers(net.domain, indices, table.index, values, errors, outcomes, table.others)


@dataclass(frozen=True, eq=False, repr=False)
class CaseAnswers:
    """Marginals for each case. They are missing for a case whose `status` is not `ok`."""

    domain: Variables
    targets: Sequence[int]
    index: pd.Index
    probabilities: np.ndarray
    """A row for each case, and a column for each state of each target in turn."""
    stderrs: np.ndarray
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
        return pd.Series(self.outcomes.log_totals, self.index, name="log_evidence", copy=True)

    def marginal(self, variable: str) -> pd.DataFrame:
        """A row for each case, and a column for each state."""
        return self._frame(variable, self.probabilities)

    def stderr(self, variable: str) -> pd.DataFrame:
        return self._frame(variable, self.stderrs)

    def to_pandas(self) -> pd.DataFrame:
        """The cases' other columns, `status`, `log_evidence`, and one for each `variable=state`."""
        table = pd.DataFrame(self.probabilities, self.index, self._labels(), copy=True)
        table.insert(0, "log_evidence", self.outcomes.log_totals)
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
