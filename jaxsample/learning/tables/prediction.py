"""An answer from learned tables, which are themselves uncertain."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxsample.core.checks import require_memory
from jaxsample.core.display import printable
from jaxsample.core.errors import ImpossibleEvidenceError, TooLargeError
from jaxsample.core.imports import pd
from jaxsample.learning.cases.elimination import CaseEliminator
from jaxsample.learning.tables.parameters import Parameters
from jaxsample.models.evidence import Evidence
from jaxsample.models.factors import Table
from jaxsample.models.variables import Variables
from jaxsample.networks.joints import truth_table, with_event
from jaxsample.networks.problem import impossible
from jaxsample.networks.request import Request
from jaxsample.results.answer import Answer
from jaxsample.results.estimate import Estimate, tail_levels
from jaxsample.results.posterior import Event, Posterior


@dataclass(frozen=True, eq=False, repr=False)
class Prediction(Answer):
    """Posterior-predictive marginals. `stderr` is the Monte Carlo error, which more draws shrink;
    `interval` is what the cases leave open, which only more cases shrink."""

    under_draws: Callable[[], tuple[np.ndarray, np.ndarray]] = field(kw_only=True)
    """The marginals, and log P(evidence), under each draw of the tables."""

    def interval(self, variable: str, confidence: float = 0.95) -> pd.DataFrame:
        """The `low` and `high` ends of the credible interval of each entry of `marginal`."""
        marginal = self.marginal(variable)
        if (place := self._places.get(self.domain.index(variable))) is None:
            low = high = marginal.to_numpy()  # it was observed
        else:
            low, high = self._ends(place, confidence)
        return marginal.to_frame().assign(low=low, high=high)[["low", "high"]]

    def to_pandas(self, confidence: float = 0.95) -> pd.DataFrame:
        """A row for each state of each target: `probability`, `stderr`, `low` and `high`."""
        low, high = self._ends(slice(None), confidence)
        return super().to_pandas().assign(low=low, high=high)

    def to_dict(self) -> dict[str, Any]:
        intervals = {name: self.interval(name).T.to_dict("list") for name in self.variables}
        return super().to_dict() | {"credible_interval": intervals}

    def _notes(self, most: int | None) -> Iterator[str]:
        for name in self.variables[:most]:
            likeliest = np.sort(np.argsort(-self.marginal(name).to_numpy(), kind="stable")[:most])
            rows = self.interval(name).iloc[likeliest].itertuples()
            ends = ", ".join(f"{state} {low:.3g} to {high:.3g}" for state, low, high in rows)
            yield printable(f"95% credible intervals of {name}: {ends}")
        yield from super()._notes(most)

    def _ends(self, entries: slice, confidence: float) -> Float[np.ndarray, "2 entry"]:
        marginals, logs = self.under_draws()
        possible = logs > -np.inf
        return np.quantile(
            marginals[entries][:, possible],
            tail_levels(confidence),
            axis=1,
            weights=np.exp(logs[possible] - logs.max()),
            method="inverted_cdf",
        )


@dataclass(frozen=True, eq=False)
class Predictive(Posterior):
    """A new case under a mixture of networks. Each counts in proportion to its P(evidence)."""

    request: Request
    forced: Sequence[int]
    """The variables whose tables an intervention has replaced, in the request's network."""
    parameters: Parameters
    error_of: Callable[[np.ndarray], float]
    """Of the mean of a number for each component."""
    mixture: Float[np.ndarray, "chain draw entry"]

    @property
    def domain(self) -> Variables:  # type: ignore[override]
        return self.request.net.domain

    def marginals(
        self, targets: Sequence[int]
    ) -> tuple[Float[np.ndarray, "state chain draw"], Float[np.ndarray, "chain draw"]]:
        """Under each component, with its log P(evidence)."""
        marginals, [logs] = self._solve(self.request.evidence, targets)
        return marginals[:, 0], logs

    def ratios(self, joints: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Probabilities and errors, from each component's P(event, e) and P(e) over mean P(e)."""
        values = joints.mean(axis=(1, 2))
        residuals = joints - shares * values[:, None, None]  # of a ratio, to first order
        return values, np.array([self.error_of(residual) for residual in residuals])

    def tabulate(self, variables: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        cells = self._cells(variables)
        return self.ratios(cells, cells.sum(axis=0))

    def probability(self, event: Event) -> Estimate:
        if callable(event):
            variables, holds = truth_table(self, event)
            cells = self._cells(variables)
            joint, shares = cells[holds].sum(axis=0), cells.sum(axis=0)
        else:
            logs = np.full((2, *self.mixture.shape[:2]), -np.inf)
            logs[1] = self._solve(self.request.evidence)[1]
            with contextlib.suppress(ImpossibleEvidenceError):
                logs[0] = self._solve(with_event(self.domain, self.request.evidence, event))[1]
            joint, shares = np.exp(logs - logs.max())
        [value], [error] = self.ratios(joint[None] / shares.mean(), shares / shares.mean())
        return Estimate(min(float(value), 1.0), float(error), (0.0, 1.0))

    def _cells(self, variables: Sequence[int]) -> Float[np.ndarray, "cell chain draw"]:
        _, logs = self._solve(self.request.evidence, columns=variables)
        cells = np.exp(logs - logs.max())
        return cells / cells.sum(axis=0).mean()

    def _solve(
        self, evidence: Evidence, targets: Sequence[int] = (), columns: Sequence[int] = ()
    ) -> tuple[Float[np.ndarray, "state cell chain draw"], Float[np.ndarray, "cell chain draw"]]:
        """Marginals and log P(cell, e). A case is a component and a cell of the `columns`."""
        (net, *_, budget), parameters = self.request, self.parameters
        eliminator = CaseEliminator(Request(net, evidence, tuple(targets), budget), columns)
        if not eliminator.fits:
            raise TooLargeError(
                "Eliminating for this predictive query needs more than the memory_budget "
                f"of {budget:,}. Raise that, name fewer targets, or pass mean() to js.query."
            )
        weights = self.mixture.reshape(-1, len(parameters))
        sizes = net.sizes[list(columns)].tolist()
        count = math.prod(sizes) * len(weights)
        require_memory(40 * count, "That joint table under each draw", "Name fewer variables.")
        marginals, logs = np.empty((net.sizes[list(targets)].sum(), count)), np.empty(count)

        def table(variable: int, means: Float[np.ndarray, "row entry"]) -> Table:
            if variable in self.forced:
                return net.table_by_id(variable)
            scope = eliminator.row_variable, *parameters.scopes[variable]
            return Table(scope, parameters.table(means, variable))

        def together(rows: np.ndarray) -> None:
            cases = np.column_stack(np.unravel_index(rows, (*sizes, len(weights))))
            means = parameters.normalised(weights[cases[:, -1]])
            tables = [table(v, means) for v in np.flatnonzero(eliminator.kept).tolist()]
            found = eliminator.factorise(cases[:, :-1], [*tables, *evidence.tables])
            marginals[:, rows], logs[rows] = eliminator.marginals(found, targets).T, found.log_bound

        eliminator.in_batches(np.arange(count), together)
        if logs.max() == -np.inf:
            raise impossible()
        shape = math.prod(sizes), *self.mixture.shape[:2]
        return marginals.reshape(len(marginals), *shape), logs.reshape(shape)
