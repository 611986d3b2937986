"""The posterior over a network's tables, and what it predicts."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import scipy
from jaxtyping import Float

from jaxsample.core.bits import Purpose, host_generator
from jaxsample.core.checks import require_memory
from jaxsample.core.display import Bar, counted, first_of, html_table, shortened
from jaxsample.core.errors import UnreliableAnswerError
from jaxsample.learning.tables.augmentation import draw_log_tables
from jaxsample.learning.tables.parameters import Parameters
from jaxsample.learning.tables.prediction import Prediction, Predictive
from jaxsample.models.bayes import BayesNet
from jaxsample.models.evidence import Findings
from jaxsample.networks import arguments
from jaxsample.networks.arguments import MEMORY_BUDGET
from jaxsample.networks.request import Interventions, Request
from jaxsample.results import frames
from jaxsample.results.chains import NumericChainEstimator
from jaxsample.results.estimate import (
    Basis,
    Estimate,
    Verdict,
    normal_quantile,
    tail_levels,
    warn_unless,
)

_BYTES_PER_DRAWN_ENTRY = 48
_ENTRIES_SHOWN = 40


class LearnedTables:
    """What `learn` returns: a mixture of Dirichlet distributions, one for each completion drawn.

    Means and predictions average those distributions' own means, which is closer than averaging
    draws from them. A closed form is a mixture of one.
    """

    def __init__(
        self,
        key: np.ndarray,
        parameters: Parameters,
        weights: Float[np.ndarray, "#chain #draw entry"],
        shape: tuple[int, int],
        num_sweeps: int,
        remarks: Sequence[str],
    ) -> None:
        self._key, self._parameters, self._weights, self._shape = key, parameters, weights, shape
        self._remarks, self.num_sweeps = remarks, num_sweeps
        """How long each chain ran, or 0 for a closed form."""

    def __repr__(self) -> str:
        return f"<{self._title}: {self.verdict}>"

    def _repr_html_(self) -> str:
        labels = list(itertools.islice(self._parameters.labels(), _ENTRIES_SHOWN))
        lows, highs = self._intervals(slice(len(labels)), 0.95)
        rows: list[list[str | Bar]] = [
            [*map(shortened, label), f"{mean:.3g}", Bar(mean), f"{low:.3g} to {high:.3g}"]
            for label, mean, low, high in zip(labels, self._mean, lows, highs, strict=False)
        ]
        header = ["variable", "given", "state", "mean", "", "95% interval"]
        more = first_of(len(rows), len(self._parameters), "parameter")
        return html_table(self._title, header, rows, more, str(self.verdict))

    @property
    def _title(self) -> str:
        return f"LearnedTables of {counted(len(self._parameters.domain), 'variable')}"

    @functools.cached_property
    def verdict(self) -> Verdict:
        """Whether the chains agree on every table entry. Summaries warn if they do not."""
        verdict = Verdict(True, "The posterior over the tables has a closed form.")
        if self.num_sweeps:
            verdict = self._chains.judge(math.prod(self._shape))
        return dataclasses.replace(verdict, message=" ".join([verdict.message, *self._remarks]))

    def mean(self) -> BayesNet:
        """The network whose tables are the posterior means."""
        warn_unless(self.verdict)
        return self._parameters.network(self._mean)

    def table(self, variable: str) -> pd.DataFrame:
        """A variable's mean table, with a row for each state of its parents."""
        domain = self._parameters.domain
        index = domain.index(variable)
        *parents, states = (
            frames.state_index(domain.states[v], domain.names[v])
            for v in self._parameters.scopes[index]
        )
        warn_unless(self.verdict)
        parents = parents or [pd.Index([""])]
        rows = pd.MultiIndex.from_product(parents) if len(parents) > 1 else parents[0]
        means = self._parameters.table(self._mean, index).reshape(-1, len(states))
        return pd.DataFrame(means, rows, states, copy=True)

    def components(self, most: int) -> Iterable[BayesNet]:
        """Up to `most` networks, evenly spaced along the chains, whose average predicts a case."""
        warn_unless(self.verdict)
        weights = self._weights.reshape(-1, len(self._parameters))
        spaced = self._parameters.normalised(weights[:: -(-len(weights) // most)])
        return map(self._parameters.network, spaced)

    def draws(self, variable: str) -> Float[np.ndarray, "chain draw *table"]:
        """Draws of a variable's table, read-only. Those of all variables are drawn jointly."""
        return self._parameters.table(self._draws, self._parameters.domain.index(variable))

    def interval(self, variable: str, confidence: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """The ends of each entry's credible interval, as two arrays in the shape of the table."""
        index = self._parameters.domain.index(variable)
        warn_unless(self.verdict)
        ends = self._intervals(self._parameters.span(index), confidence)
        low, high = ends.reshape(2, *self._parameters.shapes[index])
        return low, high

    def to_pandas(self, confidence: float = 0.95) -> pd.DataFrame:
        """A row for each entry: `variable`, `given`, `state`, `mean`, `low` and `high`."""
        warn_unless(self.verdict)
        low, high = self._intervals(slice(None), confidence)
        labels = list(self._parameters.labels())
        table = pd.DataFrame(labels, columns=["variable", "given", "state"], dtype=object)
        return table.assign(mean=self._mean, low=low, high=high)

    def diagnostics(self) -> pd.DataFrame:
        """Each entry's `status`, `rhat` and `ess`, in the order of `to_pandas`."""
        return self._chains.diagnostics(None)

    def query(
        self,
        targets: str | Iterable[str] | None = None,
        *,
        evidence: Findings | None = None,
        do: Interventions | None = None,
        memory_budget: int = MEMORY_BUDGET,
        allow_partial: bool = False,
    ) -> Prediction:
        """Posterior-predictive marginals for a new case, by default of every unobserved variable.

        Each draw's network is solved by elimination, and counts in proportion to its P(evidence).
        Their spread gives credible intervals. If the verdict is bad this raises
        `UnreliableAnswerError`, unless `allow_partial` is set.
        """
        request = Request.of(self._parameters.network(self._mean), evidence, do, memory_budget)
        net, observed = request.net, request.evidence.observed
        if targets is None:
            indices = [index for index in range(len(net)) if index not in observed]
        else:
            indices = arguments.targets(net, targets)
        stderr = self._chains.stderr if self.num_sweeps else lambda _: 0.0
        under = functools.partial(
            Predictive, request, net.domain.indices(do or ()), self._parameters, stderr
        )
        predictive = under(self._weights)
        marginals, logs = predictive.marginals(indices)
        shares = np.exp(logs - logs.max())
        log_evidence = float(logs.max() + np.log(shares.mean()))
        shares /= shares.mean()
        values, errors = predictive.ratios(shares * marginals, shares)
        answer = Prediction(
            net.domain,
            np.array(indices, np.int64),
            values,
            errors,
            method="gibbs" if self.num_sweeps else "conjugate",
            verdict=self.verdict,
            error=normal_quantile(0.05 / max(1, len(errors))) * errors.max(initial=0),
            num_draws=shares.size if self.num_sweeps else 0,
            log_total=Estimate(log_evidence, stderr(shares)),
            observed=observed,
            basis=Basis.CHAINS if self.num_sweeps else Basis.BOUNDED,
            source=lambda _: predictive,
            under_draws=functools.cache(lambda: under(self._draws).marginals(indices)),
        )
        if self.verdict or allow_partial:
            return answer
        raise UnreliableAnswerError(
            f"The learned tables cannot be trusted. {self.verdict} Raise max_sweeps above "
            f"{2 * self.num_sweeps:,}. allow_partial=True returns this answer as it is.",
            answer,
        )

    def _intervals(self, span: slice, confidence: float) -> Float[np.ndarray, "2 entry"]:
        levels = tail_levels(confidence)
        if self.num_sweeps:
            return np.quantile(self._draws[..., span], levels, axis=(0, 1))
        own = self._weights[0, 0]
        own, others = own[span], (self._parameters.by_row(np.add, own) - own)[span]
        free = (own > 0) & (others > 0)
        return np.where(
            free, scipy.special.betaincinv(own, others, levels[:, None]), self._mean[span]
        )

    @functools.cached_property
    def _mean(self) -> Float[np.ndarray, " entry"]:
        return self._parameters.normalised(self._weights).mean(axis=(0, 1))

    @functools.cached_property
    def _draws(self) -> Float[np.ndarray, "chain draw entry"]:
        require_room(self._parameters, math.prod(self._shape))
        rng = host_generator(self._key, Purpose.RESAMPLE)
        draws = np.empty((*self._shape, len(self._parameters)))
        for chain, weights in zip(draws, np.broadcast_to(self._weights, draws.shape), strict=True):
            np.exp(draw_log_tables(rng, self._parameters, weights), out=chain)
        draws.flags.writeable = False
        return draws

    @functools.cached_property
    def _chains(self) -> NumericChainEstimator:
        names = tuple(
            f"P({variable}={state}{' | ' * bool(given)}{given})"
            for variable, given, state in self._parameters.labels()
        )
        return NumericChainEstimator(names, [self._draws])


def require_room(parameters: Parameters, num_draws: int) -> None:
    require_memory(
        _BYTES_PER_DRAWN_ENTRY * num_draws * len(parameters),
        f"{num_draws:,} draws of {len(parameters):,} table entries",
        "Lower num_draws or num_chains.",
    )
