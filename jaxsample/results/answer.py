"""The answer to a query: marginals, their errors, and how they were found."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxsample.core.display import Bar, Report, listed, printable
from jaxsample.core.errors import ArgumentError
from jaxsample.core.imports import pd
from jaxsample.models.variables import Variables
from jaxsample.results.columns import conditions
from jaxsample.results.estimate import Basis, Estimate, Verdict, warn_unless
from jaxsample.results.posterior import Event, Posterior

_SMALLEST_DECIMAL = 1e-5
"""Smaller probabilities get an exponent, so that no possible state reads as 0."""


@dataclass(frozen=True, eq=False, repr=False)
class Answer(Posterior, Report):
    _HEADER = "variable", "state", "probability", ""

    domain: Variables
    targets: np.ndarray
    probabilities: np.ndarray
    """For each state of each target in turn."""
    stderrs: np.ndarray
    method: str
    verdict: Verdict
    """Whether the answer met its tolerance with error bars that can be trusted, and from what."""
    error: float
    """No marginal is further than this from the truth, with 95% confidence for all together."""
    num_draws: int
    log_total: Estimate | Callable[[], Estimate]
    """`log_evidence` with its error, or what makes it when it is first asked for."""
    observed: dict[int, int] = field(default_factory=dict)
    basis: Basis = field(kw_only=True)
    source: Callable[[Answer], Posterior] = field(kw_only=True)
    """Makes the whole posterior, when a joint or an event first needs it."""

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(self.domain.names[target] for target in self.targets)

    @property
    def log_evidence(self) -> float:
        """log P(e), or log Z given the evidence for a Markov network.

        Chains do not estimate it, so for their answer the first use runs population annealing.
        """
        return self._log_total.value

    @property
    def log_evidence_stderr(self) -> float:
        return self._log_total.stderr

    def joint(self, variables: Iterable[str]) -> pd.DataFrame:
        """The `probability` and `stderr` of each combination of any variables' states.

        An exact answer eliminates again. A sampled one draws by its method, once for all such
        calls, and raises `UnreliableAnswerError` if those draws fail their diagnostics.
        """
        names = [self.domain.names[index] for index in self.domain.indices(variables)]
        if self._holds(self.domain.indices(names)):
            return super().joint(names)
        return self._beyond_marginals().joint(names)

    def probability(self, event: Event) -> Estimate:
        """The probability of an event, written like evidence or as a predicate. See `joint`."""
        if not callable(event) and self._holds(list(tests := conditions(self.domain, event))):
            [(variable, holds)] = tests.items()
            values, errors = self.tabulate([variable])
            if len(codes := np.flatnonzero(holds(np.arange(len(values))))) == 1:
                return Estimate(float(values[codes[0]]), float(errors[codes[0]]), (0.0, 1.0))
        return self._beyond_marginals().probability(event)

    def tabulate(self, variables: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        if not self._holds(variables):
            return self._whole.tabulate(variables)
        if place := self._places.get(index := variables[0]):
            return self.probabilities[place], self.stderrs[place]
        value = (np.arange(self.domain.sizes[index]) == self.observed[index]).astype(float)
        return value, np.zeros_like(value)

    def to_pandas(self) -> pd.DataFrame:
        """A row for each state of each target, with its `probability` and `stderr`."""
        domain, targets = self.domain, self.targets.tolist()
        names = [domain.names[v] for v in targets for _ in domain.states[v]]
        states = pd.Series([state for v in targets for state in domain.states[v]], dtype=object)
        numbers = {"probability": self.probabilities, "stderr": self.stderrs}
        return pd.DataFrame({"variable": names, "state": states, **numbers})

    def to_dict(self) -> dict[str, Any]:
        """Plain Python values, as `jaxsample query --json` prints them."""

        def nested(values: np.ndarray) -> dict[str, dict[Any, float]]:
            names, states = self.domain.names, self.domain.states
            return {
                names[target]: dict(zip(states[target], values[place].tolist(), strict=True))
                for target, place in self._places.items()
            }

        return {
            "method": self.method,
            "basis": str(self.basis),
            "reliable": self.verdict.ok,
            "verdict": self.verdict.message,
            "error": self.error,
            "num_draws": self.num_draws,
            "log_evidence": self.log_evidence,
            "log_evidence_stderr": self.log_evidence_stderr,
            "marginals": nested(self.probabilities),
            "stderr": nested(self.stderrs),
        }

    @property
    def _title(self) -> str:
        names, states = self.domain.names, self.domain.states
        given = listed([f"{names[v]}={states[v][code]}" for v, code in self.observed.items()])
        title = "Answer" if self.verdict else "UNRELIABLE answer"
        return f"{title} given {given}" if given else title

    def _rows(self, most: int | None) -> Iterator[tuple[str, str, str, Bar]]:
        """The likeliest states of each target, whose name stands beside the first."""
        for target, place in itertools.islice(self._places.items(), most):
            name, states = printable(self.domain.names[target]), self.domain.states[target]
            values, errors = self.probabilities[place], self.stderrs[place]
            codes = np.sort(np.argsort(-values, kind="stable")[:most]).tolist()
            for code in codes:
                value = float(values[code])
                number = f"{value:.2e}" if 0 < value < _SMALLEST_DECIMAL else f"{value:.6f}"
                error = f" ± {errors[code]:.2g}" if self.num_draws else ""
                yield name, printable(states[code]), number + error, Bar(value)
                name = ""
            if len(codes) < len(states):
                yield "", f"... and {len(states) - len(codes):,} less likely", "", Bar(0.0)

    def _notes(self, most: int | None) -> Iterator[str]:
        if most is not None and most < len(self.targets):
            yield f"... and {len(self.targets) - most:,} more variables"
        if isinstance(self.log_total, Estimate) and round(self.log_evidence, 6):
            error = f" ± {self.log_evidence_stderr:.2g}" if self.log_evidence_stderr else ""
            yield f"log evidence: {self.log_evidence:.6f}{error}"
        yield f"basis: {self.basis}"
        yield f"method: {self.method}. {self.verdict}"

    @functools.cached_property
    def _places(self) -> dict[int, slice]:
        ends = np.cumsum(self.domain.sizes[self.targets]).tolist()
        return dict(zip(self.targets.tolist(), map(slice, [0, *ends], ends), strict=False))

    @functools.cached_property
    def _log_total(self) -> Estimate:
        return self.log_total() if callable(self.log_total) else self.log_total

    @functools.cached_property
    def _whole(self) -> Posterior:
        return self.source(self)

    def _beyond_marginals(self) -> Posterior:
        warn_unless(self.verdict)
        return self._whole

    def _holds(self, variables: Sequence[int]) -> bool:
        return len(variables) == 1 and (
            variables[0] in self._places or variables[0] in self.observed
        )

    def _marginal(self, variable: str) -> pd.DataFrame:
        if not self._holds([self.domain.index(variable)]):
            raise ArgumentError(f"{variable!r} was not among the targets of this query.")
        return self.joint([variable])
