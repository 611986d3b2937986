"""Marginals to a given tolerance, by the method that suits the model, or a refusal."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax.sharding import Mesh

from jaxsample.core.bits import host_key
from jaxsample.core.checks import require_between, require_choice, require_memory
from jaxsample.core.errors import UnreliableAnswerError
from jaxsample.models.bayes import BayesNet
from jaxsample.models.evidence import Evidence, Findings, parse_evidence
from jaxsample.models.network import Network, require_network
from jaxsample.networks import arguments
from jaxsample.networks import choose as planning
from jaxsample.networks.arguments import MEMORY_BUDGET, METHODS
from jaxsample.networks.elimination.ordering import MOST_SEARCHED
from jaxsample.networks.elimination.posterior import BYTES_TO_SOLVE, Eliminator
from jaxsample.networks.gibbs.api import NUM_CHAINS, UPDATES
from jaxsample.networks.gibbs.running import Chains
from jaxsample.networks.independent.api import PROPOSALS, Test, not_found
from jaxsample.networks.independent.running import Batches
from jaxsample.networks.joints import whole_posterior
from jaxsample.networks.problem import Problem
from jaxsample.networks.sweep.tally import Indicators
from jaxsample.results.answer import Answer
from jaxsample.results.estimate import Basis, Verdict, normal_quantile, student_quantile
from jaxsample.results.mixing import Mixing
from jaxsample.results.weights import WeightSums
from jaxsample.runtime.devices import using
from jaxsample.runtime.workers import doubling

_RISK = 0.05
_MARGIN, _CHEAP_VALUES = 0.7, 2**27
"""While a run is short it aims below the tolerance, which makes a miss far rarer than the risk."""
_FIRST_DRAWS = 2**14
_FIRST_SWEEPS = 2**8
_MOST_BARREN_SEARCHED = 3000
"""Beyond this many variables that could be drawn forward, drawing beats a search for an order."""


def query(
    key: Any,
    net: Network,
    targets: str | Iterable[str] | None = None,
    *,
    evidence: Findings | None = None,
    method: str = "auto",
    tolerance: float = 0.01,
    memory_budget: int = MEMORY_BUDGET,
    max_draws: int | None = None,
    proposal: str = "auto",
    updates: str = "auto",
    allow_partial: bool = False,
    mesh: Mesh | None = None,
) -> Answer:
    """The posterior marginals of `targets`, by default of every unobserved variable.

    With 95% confidence, all of them together are within `tolerance`. If that is not reached in
    `max_draws`, or the error bars cannot be trusted, this raises `UnreliableAnswerError`, unless
    `allow_partial` is set. `proposal` and `updates` are as for `importance` and `gibbs`.

    >>> import jax, jaxsample as js
    >>> seen = {"xray": "yes", "dysp": "yes"}
    >>> answer = query(jax.random.key(0), js.load("asia"), evidence=seen)
    >>> print(answer.marginal("lung")["yes"].round(4))
    0.6213
    """
    key = host_key(key)
    require_network(net)
    require_choice("method", method, METHODS)
    require_choice("proposal", proposal, PROPOSALS)
    require_choice("updates", updates, UPDATES)
    findings = parse_evidence(net.domain, evidence)
    if targets is None:
        indices = np.setdiff1d(np.arange(len(net)), list(findings.observed))
    else:
        indices = np.array(arguments.targets(net, targets))
    request = _Request(
        key, net, findings, indices, pruned_to=None if targets is None else tuple(indices.tolist()),
        tolerance=require_between("tolerance", tolerance, 0, 1),
        memory_budget=arguments.budget_in_bytes(memory_budget),
        max_draws=None if max_draws is None else arguments.draw_budget(max_draws, 1),
        proposal=proposal, updates=updates,
    )  # fmt: skip

    with using(mesh):
        for answer in getattr(request, method)():
            cheap = answer.num_draws * len(net) < _CHEAP_VALUES
            if answer.verdict and answer.error <= tolerance * (_MARGIN if cheap else 1):
                break
    source = functools.partial(
        whole_posterior, key, net, findings, tolerance=tolerance, max_draws=max_draws,
        memory_budget=request.memory_budget, allow_partial=allow_partial, mesh=mesh,
    )  # fmt: skip
    answer = dataclasses.replace(answer, source=source)
    if answer.verdict and answer.error <= tolerance:
        return answer
    answer = _refused(answer, tolerance)
    if allow_partial:
        return answer
    raise UnreliableAnswerError(answer.verdict.message, answer)


@dataclass(frozen=True)
class _Request:
    """A checked query. Each method yields better and better answers until the budget is spent.

    They come at counts of draws that are fixed beforehand, so no device can change the answer.
    """

    key: np.ndarray
    net: Network
    evidence: Evidence
    targets: np.ndarray
    pruned_to: planning.Targets
    tolerance: float
    memory_budget: int
    max_draws: int | None
    proposal: str
    updates: str

    def auto(self) -> Iterator[Answer]:
        problem = Problem.of(self.net, self.evidence, self.pruned_to)
        few_barren = np.count_nonzero(problem.depths[problem.kept]) <= _MOST_BARREN_SEARCHED
        eliminator = Eliminator(
            problem.joined(), self.memory_budget, BYTES_TO_SOLVE,
            most_searched=MOST_SEARCHED if few_barren else _MOST_BARREN_SEARCHED,
        )  # fmt: skip
        if eliminator.fits:
            return self._solved(eliminator)
        if isinstance(self.net, BayesNet) and not self.evidence:
            return self.forward()
        if eliminator.within_reach or isinstance(self.net, BayesNet):
            best = self._best_proposal()
            if best.exact or 2 * best.draws_needed(self.tolerance) <= self._budget(
                best.batches.work
            ):
                return self.importance()
        return self.gibbs()

    def exact(self) -> Iterator[Answer]:
        problem = Problem.of(self.net, self.evidence, self.pruned_to).joined()
        return self._solved(Eliminator(problem, self.memory_budget, BYTES_TO_SOLVE))

    def _solved(self, eliminator: Eliminator) -> Iterator[Answer]:
        eliminator.require_fit()
        values, log_evidence = eliminator.solve(self.targets)
        verdict = Verdict(True, "Exact, by bucket elimination.")
        answer = self._answer("exact", values, np.zeros_like(values), verdict, Basis.EXACT, 0)
        yield dataclasses.replace(answer, log_evidence=log_evidence, log_evidence_stderr=0.0)

    def forward(self) -> Iterator[Answer]:
        arguments.require_no_evidence(self.evidence)
        net = arguments.require_bayes(self.net, "Forward sampling")
        return self._independent("forward", planning.prior(net, self.pruned_to), "the prior")

    def importance(self) -> Iterator[Answer]:
        if self.proposal == "auto":
            batches, source, _ = self._best_proposal()
            return self._independent("importance", batches, source)
        if self.proposal == "exact":
            request = self.net, self.evidence, self.pruned_to, self.memory_budget
            return self._independent(
                "importance", planning.exact_posterior(*request), "the posterior"
            )
        net = arguments.require_bayes(self.net, "Likelihood weighting")
        batches = planning.likelihood_weighting(net, self.evidence, self.pruned_to)
        return self._independent("importance", batches, "likelihood weighting")

    def rejection(self) -> Iterator[Answer]:
        if not isinstance(self.net, BayesNet):
            batches, source, _ = self._best_proposal()
            return self._independent("rejection", batches.unweighted(), source, Test(batches))
        test = Test(planning.rejection_test(self.net, self.evidence))
        batches = planning.prior(self.net, self.pruned_to)
        return self._independent("rejection", batches, "the prior", test)

    def gibbs(self) -> Iterator[Answer]:
        layout, sweeping = planning.gibbs_chains(
            self.net, self.evidence, self.pruned_to, self.updates, self.memory_budget, NUM_CHAINS
        )
        # A variable that is stuck can bias a target that looks healthy, so all are watched.
        watched = layout.variables[layout.variables < len(self.net)]
        names, sizes = [self.net.variables[v] for v in watched], self.net.sizes[watched]
        require_memory(40 * NUM_CHAINS * sizes.sum(), "Counting by chain", "Use a smaller model.")
        observed = np.isin(watched, list(self.evidence.observed))
        starts = (np.cumsum(sizes) - sizes)[np.searchsorted(watched, self.targets)]
        wanted = Indicators.of(starts, self.net.sizes[self.targets], np.dtype(np.int32))
        entries = np.add(*wanted)

        # Each stage is as long as all before it, which serve as its burn-in.
        chains, last = Chains(self.key, layout), max(4, self._budget(layout.work) // NUM_CHAINS)
        length = min(_FIRST_SWEEPS, last) // 4
        tally = functools.partial(chains.tally, targets=watched, partners=sweeping.partners)
        tally(2 * length)
        while 4 * length <= last:
            halves, *differences = np.stack([tally(length), tally(length)], axis=1)
            mixing = Mixing(halves, length, sizes, observed, *differences)
            ok, message = dataclasses.astuple(mixing.verdict(names, sweeping))
            caveat = " The error covers the modes that they found." * (ok and not sweeping.exact)
            verdict = Verdict(ok, f"By {sweeping.description}. {message}{caveat}")
            values, errors = mixing.probabilities[entries], mixing.stderrs[entries]
            basis = Basis.BOUNDED if sweeping.exact else Basis.CHAINS
            yield self._answer("gibbs", values, errors, verdict, basis, 4 * length * NUM_CHAINS)
            if sweeping.trap:
                return
            length *= 2

    def _independent(
        self, method: str, batches: Batches, source: str, test: Test | None = None
    ) -> Iterator[Answer]:
        proposer = test.batches if test else batches
        indicators, budget = batches.indicators(self.targets), self._budget(proposer.work)
        sums = batches.tally(self.key, range(0), indicators)
        for stage in doubling(_FIRST_DRAWS, budget):
            for numbers in test.gathered(self.key, stage) if test else [stage]:
                sums = sums.plus(batches.tally(self.key, numbers, indicators))
            if sums.log_unit == -np.inf:
                if stage.start == 0:
                    planning.refute(self.net, self.evidence)
                continue
            bound, (total, squares) = proposer.log_bound, sums.weights
            weighing = WeightSums(
                stage.stop, total, squares, sums.log_unit + bound, bound, not proposer.weighted
            )
            verdict = Verdict(weighing.verdict.ok, f"From {source}, {weighing.verdict}")
            values, errors = weighing.probabilities(*sums.hits)
            yield dataclasses.replace(
                self._answer(method, values, errors, verdict, weighing.basis, stage.stop),
                log_evidence=weighing.log_evidence.value,
                log_evidence_stderr=weighing.log_evidence.stderr,
            )
        if sums.log_unit == -np.inf:
            what = f"None of {budget:,} draws agrees with the evidence"
            raise not_found(self.net, self.evidence, what, "max_draws")

    def _budget(self, work: float) -> int:
        return arguments.draw_budget(self.max_draws, work)

    def _answer(
        self,
        method: str,
        values: np.ndarray,
        errors: np.ndarray,
        verdict: Verdict,
        basis: Basis,
        num_draws: int,
    ) -> Answer:
        observed, sizes = self.evidence.observed, self.net.sizes[self.targets]
        errors = errors * np.repeat(~np.isin(self.targets, list(observed)) & (sizes > 1), sizes)
        # Bonferroni's correction, in which the two states of a binary variable count once.
        risk = _RISK / max(1, np.where(sizes > 2, sizes, 1).sum())
        z = student_quantile(risk, NUM_CHAINS) if method == "gibbs" else normal_quantile(risk)
        error = z * float(errors.max(initial=0))
        return Answer(
            self.net.domain, self.targets, values, errors, method, verdict, error, num_draws,
            observed=observed, basis=basis,
        )  # fmt: skip

    def _best_proposal(self) -> planning.Candidate:
        return planning.best_proposal(self.net, self.evidence, self.pruned_to, self.memory_budget)


def _refused(answer: Answer, tolerance: float) -> Answer:
    """The answer with a verdict that says what went wrong and what to change."""
    if answer.verdict:
        fault = (
            f"After {answer.num_draws:,} draws by {answer.method}, the error may be "
            f"{answer.error:.2g}, above the tolerance of {tolerance:g}."
        )
    else:
        fault = f"The answer by {answer.method} cannot be trusted. {answer.verdict}"
    advice = (
        f"Raise max_draws above {answer.num_draws:,}, or memory_budget or tolerance, or try "
        "another method. allow_partial=True returns this answer as it is."
    )
    return dataclasses.replace(answer, verdict=Verdict(False, f"{fault} {advice}"))
