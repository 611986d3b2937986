"""An answer from learned tables, which are themselves uncertain."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxsample.core.display import printable
from jaxsample.core.imports import pd
from jaxsample.results.answer import Answer
from jaxsample.results.estimate import tail_levels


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
