"""What a particle filter gives: its last particles, the log-likelihood, and perhaps a history."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxsample.continuous.filter.observations import Observations
from jaxsample.continuous.filter.particles import Info, Summary
from jaxsample.core.errors import ArgumentError
from jaxsample.core.imports import pd
from jaxsample.models.variables import Variables
from jaxsample.results import frames
from jaxsample.results.estimate import Estimate, Verdict, warn_unless
from jaxsample.results.samples import Samples


@dataclass(frozen=True, eq=False, repr=False)
class History:
    """P(x_t | observations up to t) for each step t. Rows are labelled as the observations are."""

    domain: Variables
    index: pd.Index
    info: Info
    summary: Summary
    observed: np.ndarray
    """Whether each variable was observed at each step."""
    verdict: Verdict

    @classmethod
    def of(
        cls, domain: Variables, seen: Observations, info: Info, summary: Summary, verdict: Verdict
    ) -> History:
        filled = ~np.isnan(seen.rows(range(len(seen))))
        return cls(domain, seen.index, info, summary, filled, verdict)

    def __len__(self) -> int:
        return len(self.index)

    def __repr__(self) -> str:
        return f"<History of {len(self):,} steps: {self.verdict}>"

    def marginal(self, variable: str) -> pd.DataFrame:
        """A row for each step, and a column for each state of a discrete variable."""
        warn_unless(self.verdict)
        return self._of(variable, self.summary.mean, discrete=True)

    def mean(self, variable: str) -> pd.Series:
        """The mean of a continuous variable at each step."""
        warn_unless(self.verdict)
        return self._of(variable, self.summary.mean, discrete=False)

    def sd(self, variable: str) -> pd.Series:
        """Its standard deviation, which is the model's uncertainty and not the filter's error."""
        warn_unless(self.verdict)
        return self._of(variable, self._sds, discrete=False)

    def stderr(self, variable: str) -> pd.DataFrame | pd.Series:
        """The standard error of each entry of `marginal` or `mean`."""
        warn_unless(self.verdict)
        return self._of(
            variable, self._stderrs, discrete=bool(self.domain.sizes[self.domain.index(variable)])
        )

    def to_pandas(self) -> pd.DataFrame:
        """Each step's `log_likelihood` given the earlier ones, `ess` and `resampled`.

        Then come `variable.mean` and `variable.sd`, or `variable=state` for each state.
        """
        warn_unless(self.verdict)
        columns = list(self.info._asdict().items())
        for variable, (name, states) in enumerate(
            zip(self.domain.names, self.domain.states, strict=True)
        ):
            features = np.flatnonzero(self._owners == variable)
            if states:
                labels = [f"{name}={state}" for state in states]
                columns += zip(labels, self.summary.mean[:, features].T, strict=True)
            else:
                columns += [
                    (f"{name}.mean", self.summary.mean[:, features[0]]),
                    (f"{name}.sd", self._sds[:, features[0]]),
                ]
        frame = pd.DataFrame(dict(enumerate(cells for _, cells in columns)), self.index)
        return frame.set_axis([label for label, _ in columns], axis=1)

    @functools.cached_property
    def _owners(self) -> np.ndarray:
        """The variable that each feature of a summary belongs to."""
        sizes = self.domain.sizes
        return np.concatenate([np.flatnonzero(sizes == 0), np.repeat(np.arange(len(sizes)), sizes)])

    @functools.cached_property
    def _sds(self) -> np.ndarray:
        return np.sqrt(self.summary.variance)

    @functools.cached_property
    def _stderrs(self) -> np.ndarray:
        return np.where(self.observed[:, self._owners], 0, np.sqrt(self.summary.squared_error))

    def _of(self, variable: str, features: Any, *, discrete: bool) -> Any:
        index = self.domain.index(variable)
        states, mine = self.domain.states[index], features[:, self._owners == index]
        if discrete != bool(states):
            kind, advice = ("discrete", "marginal") if states else ("continuous", "mean and sd")
            raise ArgumentError(f"{variable!r} is {kind}. Use {advice}.")
        if states:
            return pd.DataFrame(mine, self.index, frames.state_index(states, variable))
        return pd.Series(mine[:, 0], self.index, name=variable)


@dataclass(frozen=True, eq=False, repr=False)
class Filtered:
    """A run of the particle filter."""

    particles: Samples
    """P(last step | all the observations)."""
    num_steps: int
    num_resamplings: int
    _log_likelihood: Estimate
    _history: History | None

    def __repr__(self) -> str:
        return f"<Filtered over {self.num_steps:,} steps: {self.verdict}>"

    @property
    def verdict(self) -> Verdict:
        """Whether estimates from this run can be trusted, and why."""
        return self.particles.verdict

    @property
    def log_likelihood(self) -> Estimate:
        """log P(all the observations). Its exponential is unbiased."""
        warn_unless(self.verdict)
        return self._log_likelihood

    @property
    def history(self) -> History:
        if self._history is None:
            raise ArgumentError("No history was kept. Pass history=True to particle_filter.")
        return self._history
