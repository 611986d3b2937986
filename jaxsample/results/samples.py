"""Draws in memory, and the estimates that they give."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxsample.core.checks import require_memory
from jaxsample.core.display import counted, first_of, html_table, shortened
from jaxsample.core.errors import ArgumentError, BudgetError
from jaxsample.core.files import PathLike
from jaxsample.models.evidence import Evidence, Findings
from jaxsample.models.variables import State, Variables
from jaxsample.results import frames, trees
from jaxsample.results.columns import Draws
from jaxsample.results.estimate import (
    Basis,
    Estimate,
    Verdict,
    finite_numbers,
    mean_estimate,
    reach_of,
    warn_unless,
    with_unseen,
)

if TYPE_CHECKING:
    import pandas as pd
    import xarray

_DRAWS_SHOWN, _VARIABLES_SHOWN = 5, 12


@dataclass(frozen=True, eq=False, repr=False)
class Samples:
    """Independent draws of equal weight. Subclasses change only how draws are averaged."""

    domain: Variables
    values: np.ndarray
    """State codes, read-only. The last axis is the variable."""
    observed: frozenset[int]
    """The variables that the evidence fixes."""
    method: str | None = field(default=None, kw_only=True)
    """What `sample` or `stream` chose: exact, forward, rejection, importance or gibbs."""

    def __post_init__(self) -> None:
        self.values.flags.writeable = False

    def __len__(self) -> int:
        return math.prod(self.values.shape[:-1])

    def __repr__(self) -> str:
        return f"<{self._title}: {self.verdict}>"

    def _repr_html_(self) -> str:
        shown = range(min(len(self.domain), _VARIABLES_SHOWN))
        first = self.values[(0,) * (self.values.ndim - 2)][:_DRAWS_SHOWN]
        columns = [(self.variables[v], _cells(first[:, v], self.domain.states[v])) for v in shown]
        columns += [(name, _cells(x[:_DRAWS_SHOWN], ())) for name, x in self._extra_columns.items()]
        header, *rows = zip(
            *(map(shortened, [name, *cells]) for name, cells in columns), strict=True
        )
        left_out = (
            first_of(len(rows), len(self), "draw"),
            first_of(len(shown), len(self.domain), "variable"),
        )
        return html_table(self._title, header, rows, " ".join(left_out).strip(), str(self.verdict))

    @property
    def _title(self) -> str:
        kind = type(self).__name__ if self.verdict else f"UNRELIABLE {type(self).__name__}"
        return f"{kind} of {counted(len(self.domain), 'variable')} (basis: {self.basis})"

    @property
    def basis(self) -> Basis:
        return Basis.BOUNDED

    @property
    def variables(self) -> tuple[str, ...]:
        return self.domain.names

    @functools.cached_property
    def verdict(self) -> Verdict:
        """Whether estimates from these draws can be trusted, and why."""
        return Verdict(True, f"{len(self):,} independent draws.")

    def to_pandas(self) -> pd.DataFrame:
        """A row for each draw, and a categorical column of state names for each variable."""
        extra = {name: column.copy() for name, column in self._extra_columns.items()}
        return frames.draws_frame(self.domain, self.values, **extra)

    def save(self, path: PathLike) -> None:
        """Write `to_pandas()`, with any weights and chain numbers, as Parquet, CSV or TSV.

        The suffix chooses the format. The file appears whole or not at all.
        """
        from jaxsample.results.export import check_table_path, write_table

        if not isinstance(path, str | os.PathLike):
            raise ArgumentError(f"Draws are saved to a path, not to {path!r}.")
        check_table_path(path)
        frame = self.to_pandas()
        write_table(frame.reset_index() if frame.index.nlevels > 1 else frame, path)

    def to_arviz(
        self, variables: str | Iterable[str] | None = None, *, indicators: bool = True
    ) -> xarray.DataTree:
        """A tree for ArviZ whose `posterior` holds `variables`, by default all unobserved ones.

        Each is 0 or 1 along an axis of its states, so that means are marginals and diagnostics do
        not depend on the states' order; with `indicators=False` it is the code. ArviZ knows no
        weights, so weighted draws are resampled, with repeats side by side where its ESS sees them.
        """
        unobserved = [v for v in range(len(self.domain)) if v not in self.observed]
        indices = unobserved if variables is None else self.domain.indices(variables)
        self._check()
        return trees.data_tree(
            self.domain, indices, self._as_chains(), self.verdict, indicators=indicators
        )

    def marginal(self, variable: str) -> pd.Series:
        """The probability of each state."""
        return self.joint([variable])["probability"].rename(variable)

    def stderr(self, variable: str) -> pd.Series:
        """The standard error of each entry of `marginal`."""
        return self.joint([variable])["stderr"].rename(variable)

    def joint(self, variables: Iterable[str]) -> pd.DataFrame:
        """The `probability` and `stderr` of each combination of the variables' states."""
        indices = self.domain.indices(variables)
        if not indices:
            raise ArgumentError("Name at least one variable.")
        shape = self.domain.sizes[indices].tolist()
        require_memory(64 * math.prod(shape), "That joint table", "Name fewer variables.")
        self._check()
        cells = np.ravel_multi_index([self.values[..., index] for index in indices], shape)
        value, error = self._cell_probabilities(cells, math.prod(shape))
        return frames.joint_frame(self.domain, indices, value, error * self._unsure(indices))

    def probability(self, event: Findings | Callable[[Draws], Any]) -> Estimate:
        """The probability of an event, written like evidence or as a predicate on draws."""
        if event is None:
            raise ArgumentError("An event maps variables to states, or is a predicate on draws.")
        if callable(event):
            draws = self._draws()
            hits, read = draws.holds(event, self.values.shape[:-1]), list(draws.variables_read)
        else:
            hits, read = self._hits(event)
        self._check()
        value, error = self._cell_probabilities(hits.astype(np.intp), 2)
        return Estimate(float(value[1]), float(error[1]) * self._unsure(read), (0.0, 1.0))

    def expectation(self, function: Callable[[Draws], Any]) -> Estimate:
        """The mean of a function of a draw, such as `lambda d: d["s0_0"] * d["s0_1"]`.

        The function is called once, for all the draws: `d[name]` acts as an array of state names,
        `d[name].codes` holds their codes, and `d.codes` has the shape of `values`.
        """
        return self.average(self._draws().apply(function, self.values.shape[:-1]))

    def evaluate(self, quantity: Findings | Callable[[Draws], Any]) -> np.ndarray:
        """For each draw, a function's value or whether an event holds."""
        if callable(quantity):
            return self._draws().apply(quantity, self.values.shape[:-1])
        return self._hits(quantity)[0]

    def average(self, numbers: Any) -> Estimate:
        """The mean of a number for each draw, with their weights or autocorrelation allowed for.

        The last axis may stop short, for the estimate that the draws so far would have given.
        """
        self._check()
        numbers, shape = finite_numbers(numbers), self.values.shape[:-1]
        if numbers.shape[:-1] != shape[:-1] or numbers.shape[-1] > shape[-1]:
            raise ArgumentError(
                f"Give a number for each draw, an array of shape {shape}, not {numbers.shape}."
            )
        if not (covered := self._weight_of_first(numbers.size)):
            raise BudgetError(f"None of the first {numbers.size:,} draws has any weight.")
        return self._estimate(numbers, self._unseen_share / covered)

    def _estimate(self, numbers: np.ndarray, share: float) -> Estimate:
        return mean_estimate(numbers, *self._mean(numbers), share)

    def _hits(self, event: Findings) -> tuple[np.ndarray, list[int]]:
        """Whether the event holds in each draw, and the variables that it concerns."""
        findings, hits = Evidence.parse(self.domain, event), np.ones(self.values.shape[:-1], bool)
        for (variable,), row in findings.tables:
            if not np.isin(row, (0, 1)).all():
                raise ArgumentError("An event has no likelihoods; for those, use expectation.")
            hits &= row.astype(bool)[self.values[..., variable]]
        return hits, findings.variables

    def _draws(self) -> Draws:
        return Draws(self.domain, self.values)

    def _unsure(self, variables: Sequence[int]) -> bool:
        return any(v not in self.observed and self.domain.sizes[v] != 1 for v in variables)

    def _check(self) -> None:
        if not len(self):
            raise ArgumentError("There are no draws to estimate from.")
        warn_unless(self.verdict, stacklevel=5)

    @property
    def _extra_columns(self) -> dict[str, np.ndarray]:
        return {}

    def _as_chains(self) -> np.ndarray:
        """Draws of equal weight, with the axes (chain, draw, variable)."""
        return self.values[None]

    def _weight_of_first(self, count: int) -> float:
        return count / len(self)

    @property
    def _unseen_share(self) -> float:
        return 1 / len(self)

    def _mean(self, numbers: np.ndarray) -> tuple[float, float]:
        """An estimate of the expectation from the first draws, and that estimate's variance."""
        return float(numbers.mean()), float(numbers.var()) / len(numbers)

    def _cell_probabilities(self, cells: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        value = np.bincount(cells.ravel(), minlength=count) / len(self)
        variance = value * (1 - value) / len(self)
        return value, with_unseen(variance, self._unseen_share, reach_of(value))


def _cells(values: np.ndarray, states: Sequence[State]) -> list[State]:
    """The names for some codes, or, where there are no states, the numbers."""
    return [states[int(value)] if states else f"{value:.4g}" for value in values]
