"""What annealing found."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float64, UInt

from jaxsample.core.display import counted
from jaxsample.core.imports import pd
from jaxsample.models.energy.base import EnergyModel
from jaxsample.models.network import Network
from jaxsample.models.variables import State
from jaxsample.results.frames import columns_frame


@dataclass(frozen=True)
class Annealed:
    """Each chain's best state. Nothing proves that there is no better one."""

    values: UInt[np.ndarray, "chain variable"]
    log_weights: Float64[np.ndarray, " chain"]
    """With the evidence."""
    betas: Float64[np.ndarray, " sweep"]
    model: Network | EnergyModel = dataclasses.field(repr=False)

    @property
    def log_weight(self) -> float:
        """Of the best state of all."""
        return float(self.log_weights.max())

    @property
    def states(self) -> dict[str, State]:
        """The best state of all, by name."""
        domain, codes = self.model.domain, self.values[self.log_weights.argmax()].tolist()
        return dict(zip(domain.names, map(tuple.__getitem__, domain.states, codes), strict=True))

    def to_pandas(self) -> pd.DataFrame:
        """A row for each chain, with its `log_weight`."""
        columns: Any = self.values.T
        return columns_frame(self.model.domain, columns, log_weight=self.log_weights)

    def __repr__(self) -> str:
        count = np.isclose(self.log_weights, self.log_weight, rtol=1e-12, atol=0).sum()
        chains = counted(len(self.values), "chain")
        return f"<Annealed: best log weight {self.log_weight:.10g}, in {count:,} of {chains}>"
