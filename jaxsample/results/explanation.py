"""The most probable explanation: a joint state, its weight, and how much better any could be."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Int

from jaxsample.core.display import first_of, html_table, printable, shortened
from jaxsample.core.imports import pd
from jaxsample.models.variables import State, Variables
from jaxsample.results import frames
from jaxsample.results.estimate import Basis

_MOST_SHOWN = 12


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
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
        names, states = self.domain.names, self.domain.states
        pairs = zip(self.targets.tolist(), self.values.tolist(), strict=True)
        return {names[target]: states[target][code] for target, code in pairs}

    @property
    def gap(self) -> float:
        """How much greater the log weight of any other states could be. 0 proves these the best."""
        return self.log_bound - self.log_weight

    @property
    def basis(self) -> Basis:
        return Basis.BOUNDED if self.gap else Basis.EXACT

    def to_pandas(self) -> pd.DataFrame:
        """One row, with the states, `log_weight` and `log_bound`."""
        weights = {"log_weight": [self.log_weight], "log_bound": [self.log_bound]}
        return explanations_frame(self.domain, self.targets, self.values[None], **weights)

    def to_dict(self) -> dict[str, Any]:
        """Plain Python values, as `jaxsample explain --json` prints them."""
        return {
            "method": self.method,
            "basis": str(self.basis),
            "log_weight": self.log_weight,
            "log_bound": self.log_bound,
            "states": self.states,
        }

    def lines(self, most: int | None = None) -> Iterator[str]:
        """A line for each of the first `most` targets, and then how they were found."""
        rows = self._rows(most)
        width = max(len(name) for name, _ in rows)
        yield from (f"{name:{width}}  {state}" for name, state in rows)
        yield from self._notes(len(rows))

    def __repr__(self) -> str:
        return "\n".join(self.lines(_MOST_SHOWN))

    def _repr_html_(self) -> str:
        rows = [(shortened(name), shortened(state)) for name, state in self._rows(_MOST_SHOWN)]
        return html_table("Explanation", ("variable", "state"), rows, *self._notes(len(rows)))

    def _rows(self, most: int | None) -> list[tuple[str, str]]:
        shown = itertools.islice(self.states.items(), most)
        return [(printable(name), printable(state)) for name, state in shown]

    def _notes(self, shown: int) -> Iterator[str]:
        if note := first_of(shown, len(self.targets), "variable"):
            yield note
        yield f"log weight: {self.log_weight:.6f}"
        yield f"basis: {self.basis}"
        claim = f"A state may be likelier, by at most {self.gap:.3g} in log weight."
        yield f"method: {self.method}. {claim if self.gap else 'No state is likelier.'}"


def explanations_frame(
    domain: Variables,
    targets: Sequence[int] | np.ndarray,
    codes: Int[np.ndarray, "row target"],
    index: Any = None,
    **extra: Any,
) -> pd.DataFrame:
    """A column of states for each target, and then the `extra` ones."""
    names = tuple(domain.names[target] for target in targets)
    states = tuple(domain.states[target] for target in targets)
    return frames.columns_frame(Variables(names, states), codes.T, index, **extra)
