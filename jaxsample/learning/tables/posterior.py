"""The posterior over a network's tables, and what it predicts."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from jaxsample.core.bits import Purpose
from jaxsample.core.checks import require_memory
from jaxsample.core.errors import TooLargeError, UnreliableAnswerError
from jaxsample.learning.cases.elimination import CaseEliminator
from jaxsample.learning.tables.augmentation import draw_log_tables
from jaxsample.learning.tables.entries import Entries
from jaxsample.learning.tables.prediction import Prediction
from jaxsample.learning.tables.running import generator
from jaxsample.models.bayes import BayesNet
from jaxsample.models.evidence import Evidence, Findings, parse_evidence
from jaxsample.models.factors import Table
from jaxsample.networks import arguments
from jaxsample.networks.arguments import MEMORY_BUDGET
from jaxsample.networks.problem import impossible
from jaxsample.results.chains import NumericChains
from jaxsample.results.estimate import Basis, Verdict, normal_quantile, tail_levels, warn_unless

if TYPE_CHECKING:
    import pandas as pd

_BYTES_PER_DRAWN_ENTRY = 48


class LearnedTables:
    """What `learn` returns: a mixture of Dirichlet distributions, one for each completion drawn.

    Means and predictions average those distributions' own means, which is closer than averaging
    draws from them. A closed form is a mixture of one.
    """

    def __init__(
        self,
        key: np.ndarray,
        entries: Entries,
        weights: Float[np.ndarray, "#chain #draw entry"],
        shape: tuple[int, int],
        num_sweeps: int,
    ) -> None:
        self._key, self._entries, self._weights, self._shape = key, entries, weights, shape
        self.num_sweeps = num_sweeps
        """How long each chain ran, or 0 for a closed form."""

    def __repr__(self) -> str:
        return f"<LearnedTables of {len(self._entries.domain):,} variables: {self.verdict}>"

    @functools.cached_property
    def verdict(self) -> Verdict:
        """Whether the chains agree on every table entry. Summaries warn if they do not."""
        if self.num_sweeps:
            return self._chains.judge(math.prod(self._shape))
        return Verdict(True, "The posterior over the tables has a closed form.")

    def mean(self) -> BayesNet:
        """The network whose tables are the posterior means."""
        warn_unless(self.verdict)
        return self._entries.network(self._mean)

    def draws(self, variable: str) -> Float[np.ndarray, "chain draw *table"]:
        """Draws of a variable's table, read-only. Those of all variables are drawn jointly."""
        return self._entries.table(self._draws, self._entries.domain.index(variable))

    def interval(self, variable: str, confidence: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """The ends of each entry's credible interval, as two arrays in the shape of the table."""
        index = self._entries.domain.index(variable)
        warn_unless(self.verdict)
        ends = self._intervals(self._entries.span(index), confidence)
        low, high = ends.reshape(2, *self._entries.shapes[index])
        return low, high

    def to_pandas(self, confidence: float = 0.95) -> pd.DataFrame:
        """A row for each entry: `variable`, `given`, `state`, `mean`, `low` and `high`."""
        import pandas as pd

        warn_unless(self.verdict)
        low, high = self._intervals(slice(None), confidence)
        labels = list(self._entries.labels())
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
        memory_budget: int = MEMORY_BUDGET,
        allow_partial: bool = False,
    ) -> Prediction:
        """Posterior-predictive marginals for a new case, by default of every unobserved variable.

        Each draw's network is solved by elimination, and counts in proportion to its P(evidence).
        Their spread gives credible intervals. If the verdict is bad this raises
        `UnreliableAnswerError`, unless `allow_partial` is set.
        """
        net = self._entries.network(self._mean)
        findings = parse_evidence(net.domain, evidence)
        if targets is None:
            indices = [index for index in range(len(net)) if index not in findings.observed]
        else:
            indices = arguments.targets(net, targets)
        solve = functools.partial(self._solve, net, findings, indices, memory_budget)
        marginals, logs = solve(self._weights)
        shares = np.exp(logs - logs.max())
        log_evidence = float(logs.max() + np.log(shares.mean()))
        shares /= shares.mean()
        values = np.mean(shares * marginals, axis=(1, 2))
        errors, log_evidence_error = np.zeros_like(values), 0.0
        if self.num_sweeps:
            residuals = shares * (marginals - values[:, None, None])  # of a ratio, to first order
            errors = np.array([self._chains.stderr(residual) for residual in residuals])
            log_evidence_error = self._chains.stderr(shares)
        answer = Prediction(
            net.domain,
            np.array(indices, np.int64),
            values,
            errors,
            method="gibbs" if self.num_sweeps else "conjugate",
            verdict=self.verdict,
            error=normal_quantile(0.05 / max(1, len(errors))) * errors.max(initial=0),
            num_draws=shares.size if self.num_sweeps else 0,
            log_evidence=log_evidence,
            log_evidence_stderr=log_evidence_error,
            observed=findings.observed,
            basis=Basis.CHAINS if self.num_sweeps else Basis.BOUNDED,
            under_draws=functools.cache(lambda: solve(self._draws)),
        )
        if self.verdict or allow_partial:
            return answer
        raise UnreliableAnswerError(
            f"The learned tables cannot be trusted. {self.verdict} Raise max_sweeps above "
            f"{2 * self.num_sweeps:,}. allow_partial=True returns this answer as it is.",
            answer,
        )

    def _solve(
        self,
        net: BayesNet,
        evidence: Evidence,
        targets: list[int],
        memory_budget: int,
        mixture: np.ndarray,
    ) -> tuple[Float[np.ndarray, "state chain draw"], Float[np.ndarray, "chain draw"]]:
        """Marginals and log P(e) under each component's mean, with the components as the cases."""
        budget, entries = arguments.budget_in_bytes(memory_budget), self._entries
        eliminator = CaseEliminator(net, [], targets, budget, evidence)
        if not eliminator.fits:
            raise TooLargeError(
                "Eliminating for this predictive query needs more than the memory_budget "
                f"of {budget:,}. Raise that, name fewer targets, or pass mean() to js.query."
            )
        weights = mixture.reshape(-1, len(entries))
        marginals, logs = np.empty((net.sizes[targets].sum(), len(weights))), np.empty(len(weights))

        def together(rows: np.ndarray) -> None:
            means = entries.normalised(weights[rows])
            tables = [
                Table((eliminator.row_variable, *entries.scopes[v]), entries.table(means, v))
                for v in np.flatnonzero(eliminator.kept).tolist()
            ]
            found = eliminator.factorise(np.empty((len(means), 0)), [*tables, *evidence.tables])
            marginals[:, rows], logs[rows] = eliminator.marginals(found, targets).T, found.log_bound

        eliminator.in_batches(np.arange(len(weights)), together)
        if logs.max() == -np.inf:
            raise impossible()
        shape = mixture.shape[:2]
        return marginals.reshape(len(marginals), *shape), logs.reshape(shape)

    def _intervals(self, span: slice, confidence: float) -> Float[np.ndarray, "2 entry"]:
        levels = tail_levels(confidence)
        if self.num_sweeps:
            return np.quantile(self._draws[..., span], levels, axis=(0, 1))
        from scipy.special import betaincinv

        own = self._weights[0, 0]
        own, others = own[span], (self._entries.by_row(np.add, own) - own)[span]
        free = (own > 0) & (others > 0)
        return np.where(free, betaincinv(own, others, levels[:, None]), self._mean[span])

    @functools.cached_property
    def _mean(self) -> Float[np.ndarray, " entry"]:
        return self._entries.normalised(self._weights).mean(axis=(0, 1))

    @functools.cached_property
    def _draws(self) -> Float[np.ndarray, "chain draw entry"]:
        require_room(self._entries, math.prod(self._shape))
        rng = generator(self._key, Purpose.RESAMPLE)
        draws = np.empty((*self._shape, len(self._entries)))
        for chain, weights in zip(draws, np.broadcast_to(self._weights, draws.shape), strict=True):
            np.exp(draw_log_tables(rng, self._entries, weights), out=chain)
        draws.flags.writeable = False
        return draws

    @functools.cached_property
    def _chains(self) -> NumericChains:
        names = tuple(
            f"P({variable}={state}{' | ' * bool(given)}{given})"
            for variable, given, state in self._entries.labels()
        )
        return NumericChains(names, [self._draws])


def require_room(entries: Entries, num_draws: int) -> None:
    require_memory(
        _BYTES_PER_DRAWN_ENTRY * num_draws * len(entries),
        f"{num_draws:,} draws of {len(entries):,} table entries",
        "Lower num_draws or num_chains.",
    )
