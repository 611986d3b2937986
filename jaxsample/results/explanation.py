"""The likeliest joint states: as annealing found them, or with a bound on any better one."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float64, Int, UInt

from jaxsample.core.display import Report, counted, first_of, printable
from jaxsample.core.imports import pd
from jaxsample.models.energy.base import EnergyModel
from jaxsample.models.network import Network
from jaxsample.models.variables import State, Variables
from jaxsample.results.estimate import Basis
from jaxsample.results.frames import columns_frame


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Report):
    _HEADER = "variable", "state"

    domain: Variables
    targets: Int[np.ndarray, " target"]
    values: Int[np.ndarray, " target"]
    """The code of each target's state."""
    log_weight: float
    """log P(states, evidence). For a Markov network, it is not divided by Z."""
    log_bound: float
    """No states of the targets have a greater log weight than this."""
    method: str

    @functools.cached_property
    def states(self) -> dict[str, State]:
        return self.domain.select(self.targets).decode(self.values)

    @property
    def gap(self) -> float:
        """How much greater the log weight of any other states could be. 0 proves these the best."""
        return self.log_bound - self.log_weight

    @property
    def basis(self) -> Basis:
        return Basis.BOUNDED if self.gap else Basis.EXACT

    def to_pandas(self) -> pd.DataFrame:
        """One row, with the states, `log_weight` and `log_bound`."""
        weights: Any = {"log_weight": [self.log_weight], "log_bound": [self.log_bound]}
        return columns_frame(self.domain.select(self.targets), self.values[:, None], **weights)

    def to_dict(self) -> dict[str, Any]:
        """Plain Python values, as `jaxsample explain --json` prints them."""
        return {
            "method": self.method,
            "basis": str(self.basis),
            "log_weight": self.log_weight,
            "log_bound": self.log_bound,
            "states": self.states,
        }

    def _rows(self, most: int | None) -> list[tuple[str, str]]:
        shown = itertools.islice(self.states.items(), most)
        return [(printable(name), printable(state)) for name, state in shown]

    def _notes(self, most: int | None) -> Iterator[str]:
        if note := first_of(len(self.targets[:most]), len(self.targets), "variable"):
            yield note
        yield f"log weight: {self.log_weight:.6f}"
        yield f"basis: {self.basis}"
        claim = f"A state may be likelier, by at most {self.gap:.3g} in log weight."
        yield f"method: {self.method}. {claim if self.gap else 'No state is likelier.'}"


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
        return self.model.domain.decode(self.values[self.log_weights.argmax()])

    def to_pandas(self) -> pd.DataFrame:
        """A row for each chain, with its `log_weight`."""
        columns: Any = self.values.T
        return columns_frame(self.model.domain, columns, log_weight=self.log_weights)

    def __repr__(self) -> str:
        count = np.isclose(self.log_weights, self.log_weight, rtol=1e-12, atol=0).sum()
        chains = counted(len(self.values), "chain")
        return f"<Annealed: best log weight {self.log_weight:.10g}, in {count:,} of {chains}>"
