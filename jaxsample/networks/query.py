"""Marginals to a given tolerance, by the method that suits the model, or a refusal."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax.sharding import Mesh

from jaxsample.core.bits import host_key
from jaxsample.core.checks import require_between, require_choice, require_memory
from jaxsample.core.errors import ArgumentError, BudgetError, UnreliableAnswerError
from jaxsample.models.evidence import Findings
from jaxsample.models.factors import spans_of
from jaxsample.models.network import Network
from jaxsample.networks import arguments, choose
from jaxsample.networks.arguments import MEMORY_BUDGET, METHODS, NUM_CHAINS, PROPOSALS, UPDATES
from jaxsample.networks.choose import Choice
from jaxsample.networks.elimination.eliminator import (
    BYTES_TO_SOLVE,
    Eliminator,
    eliminator_for_marginals,
)
from jaxsample.networks.gibbs.running import GibbsChains, chain_layout
from jaxsample.networks.independent import planning
from jaxsample.networks.independent.acceptance import Acceptance
from jaxsample.networks.joints import whole_posterior
from jaxsample.networks.problem import Problem
from jaxsample.networks.request import Interventions, Request
from jaxsample.networks.tempering.sampler import Tempering, log_evidence
from jaxsample.results.answer import Answer
from jaxsample.results.estimate import Basis, Estimate, Verdict, normal_quantile, student_quantile
from jaxsample.results.posterior import Posterior
from jaxsample.results.weights import WeightSums
from jaxsample.runtime.devices import using
from jaxsample.runtime.workers import doubling

_RISK = 0.05
_MARGIN, _CHEAP_VALUES = 0.7, 2**27
"""While a run is short it aims below the tolerance, which makes a miss far rarer than the risk."""
_FIRST_DRAWS = 2**14
_FIRST_SWEEPS = 2**8


def query(
    key: Any,
    net: Network,
    targets: str | Iterable[str] | None = None,
    *,
    evidence: Findings | None = None,
    do: Interventions | None = None,
    method: str = "auto",
    tolerance: float = 0.01,
    memory_budget: int = MEMORY_BUDGET,
    max_draws: int | None = None,
    proposal: str | None = None,
    updates: str = "auto",
    allow_partial: bool = False,
    mesh: Mesh | None = None,
) -> Answer:
    """The posterior marginals of `targets`, by default of every unobserved variable.

    With 95% confidence, all of them together are within `tolerance`. If that is not reached in
    `max_draws`, or the error bars cannot be trusted, this raises `UnreliableAnswerError`, unless
    `allow_partial` is set. `proposal` goes with the methods `"importance"` and `"rejection"`, and
    `updates` with `"gibbs"`, as in the functions of those names.

    >>> import jax, jaxsample as js
    >>> seen = {"xray": "yes", "dysp": "yes"}
    >>> answer = query(jax.random.key(0), js.load("asia"), evidence=seen)
    >>> print(answer.marginal("lung")["yes"].round(4))
    0.6213
    """
    key, request = host_key(key), Request.of(net, evidence, do, memory_budget)
    _check_options(method, proposal, updates)
    if targets is None:
        indices = np.setdiff1d(np.arange(len(request.net)), list(request.evidence.observed))
    else:
        indices = np.array(arguments.targets(request.net, targets))
        request = request._replace(targets=tuple(indices.tolist()))
    tolerance = require_between("tolerance", tolerance, 0, 1)
    max_draws = None if max_draws is None else arguments.draw_budget(max_draws, 1)

    options: Any = {"max_draws": max_draws, "allow_partial": allow_partial, "mesh": mesh}
    source = functools.partial(whole_posterior, key, request, tolerance, **options)
    asked = _Query(key, request, indices, tolerance, max_draws, updates, mesh, source)
    with using(mesh):
        answer = asked.by(choose.for_marginals(request, method, proposal, tolerance, max_draws))
    if answer.verdict or allow_partial:
        return answer
    raise UnreliableAnswerError(answer.verdict.message, answer)


def _check_options(method: str, proposal: str | None, updates: str) -> None:
    require_choice("method", method, METHODS)
    require_choice("updates", updates, UPDATES)
    if proposal is not None:
        require_choice("proposal", proposal, PROPOSALS)
    if proposal not in (None, "auto") and method not in ("importance", "rejection"):
        raise ArgumentError(
            f"proposal={proposal!r} needs method='importance' or 'rejection', not {method!r}."
        )
    if updates != "auto" and method != "gibbs":
        raise ArgumentError(f"updates={updates!r} needs method='gibbs', not {method!r}.")


@dataclass
class _Query:
    """Each method yields better and better answers until the budget is spent.

    They come at counts of draws that are fixed beforehand, so no device can change the answer.
    """

    key: np.ndarray
    request: Request
    targets: np.ndarray
    tolerance: float
    max_draws: int | None
    updates: str
    mesh: Mesh | None
    source: Callable[[Answer], Posterior]
    seen: np.ndarray | None = None
    """Where Gibbs chains have got to, if any have run."""

    def by(self, choices: Iterable[Choice]) -> Answer:
        """The first answer within the tolerance, or else the best, with a verdict that says so."""
        best = None
        runs: dict[str, Iterator[Answer | None]] = {}  # a method that comes up again goes on
        for choice in choices:
            if choice.method == "tempering" and best and best.verdict:
                continue  # it mends chains that disagree, and not errors that are wide
            answer = None
            run = runs.setdefault(choice.method, self._answers(choice))
            for answer in iter(functools.partial(next, run, None), None):  # to a pause, or the end
                cheap = answer.num_draws * len(answer.domain) < _CHEAP_VALUES
                if answer.verdict and answer.error <= self.tolerance * (_MARGIN if cheap else 1):
                    break
            if answer and answer.verdict and answer.error <= self.tolerance:
                return answer
            if answer and (answer.verdict or not (best and best.verdict)):
                best = answer
        assert best
        return _refused(best, self.tolerance)

    def _answers(self, choice: Choice) -> Iterator[Answer | None]:
        match choice.method:
            case "exact":
                return self.exact()
            case "gibbs":
                return self.gibbs(choice.part)
            case "tempering":
                return self.tempering()
        return self.independent(choice.method, choice.proposal)

    def exact(self) -> Iterator[Answer]:
        if not (solver := eliminator_for_marginals(self.request)).within_reach:
            net, evidence, targets, budget = self.request  # search on, where `auto` would draw
            solver = Eliminator(Problem.of(net, evidence, targets).joined(), budget, BYTES_TO_SOLVE)
        solver.require_fit()
        values, log_total = solver.solve(self.targets)
        verdict = Verdict(True, "Exact, by bucket elimination.")
        found = values, np.zeros_like(values), verdict, Basis.EXACT
        yield self._answer("exact", *found, 0, Estimate(log_total, 0.0))

    def independent(self, method: str, proposal: str) -> Iterator[Answer]:
        """The `proposer` makes all the draws, and the `runner` those of them that count."""
        test = Acceptance(self.request, proposal) if method == "rejection" else None
        if test:
            proposer, runner = test.tested, test.whole.unweighted()
        elif method == "forward":
            proposer = runner = planning.for_forward(self.request)
        else:
            proposer = runner = planning.for_importance(self.request, proposal)
        indicators, budget = runner.indicators(self.targets), self._budget(proposer.work)
        sums = runner.tally(self.key, range(0), indicators)
        for stage in doubling(_FIRST_DRAWS, budget):
            for numbers in test.among(self.key, stage) if test else [stage]:
                sums = sums.plus(runner.tally(self.key, numbers, indicators))
            if sums.log_unit == -np.inf:
                if stage.start == 0:
                    planning.refute(self.request)
                continue
            bound, (total, squares) = proposer.log_bound, sums.weights
            weights = WeightSums(
                stage.stop, total, squares, sums.log_unit + bound, bound, not proposer.weighted
            )
            verdict = Verdict(weights.verdict.ok, f"From {proposer.description}, {weights.verdict}")
            values, errors = weights.probabilities(*sums.hits)
            found = values, errors, verdict, weights.basis
            yield self._answer(method, *found, stage.stop, weights.log_evidence)
        if sums.log_unit == -np.inf:
            what = f"None of {budget:,} draws agrees with the evidence"
            raise planning.not_found(self.request, what, "max_draws")

    def gibbs(self, part: int) -> Iterator[Answer | None]:
        """It yields None once, to let others try, if chains disagree after that `part`."""
        layout = chain_layout(self.request, self.updates, NUM_CHAINS)
        net, traits, watched = self.request.net, layout.traits, layout.watched
        names, sizes = [net.variables[v] for v in watched], net.sizes[watched]
        require_memory(40 * NUM_CHAINS * sizes.sum(), "Counting by chain", "Use a smaller model.")
        starts = (np.cumsum(sizes) - sizes)[np.searchsorted(watched, self.targets)]
        entries = spans_of(starts, net.sizes[self.targets])

        # Each stage is as long as all before it, which serve as its burn-in.
        chains = GibbsChains(self.key, layout)
        last = max(4, self._budget(layout.work) // NUM_CHAINS)
        length = min(_FIRST_SWEEPS, last) // 4
        chains.tally(2 * length)
        while 4 * length <= last:
            mixing = chains.mixing(length)
            ok, message = dataclasses.astuple(mixing.verdict(names, traits))
            caveat = " The error covers the modes that they found." * (ok and not traits.exact)
            verdict = Verdict(ok, f"By {traits.description}. {message}{caveat}")
            values, errors = mixing.probabilities[entries], mixing.stderrs[entries]
            basis = Basis.BOUNDED if traits.exact else Basis.CHAINS
            self.seen, num_draws = chains.rows(), 4 * length * NUM_CHAINS
            later = functools.partial(self._log_evidence, self.seen)
            yield self._answer(
                "gibbs", values, errors, verdict, basis, num_draws, later, NUM_CHAINS
            )
            if traits.trap:
                return
            length *= 2
            if part > 1 and not ok and 4 * length > last / part:
                part = 1
                yield None

    def tempering(self) -> Iterator[Answer]:
        tempering = Tempering(self.key, self.request, self.max_draws, self.seen)
        try:
            for blocks, _ in tempering.rounds(self.targets):
                verdict = Verdict(blocks.verdict.ok, f"By population annealing. {blocks.verdict}")
                found = *blocks.marginals, verdict, Basis.UNBOUNDED, tempering.annealer.num_draws
                yield self._answer("tempering", *found, blocks.log_evidence, len(blocks))
        except BudgetError:
            if self.seen is None:  # otherwise the chains' answer is refused instead
                raise

    def _log_evidence(self, seen: np.ndarray) -> Estimate:
        """For an answer by chains, which do not estimate it."""
        with using(self.mesh):
            if (solver := eliminator_for_marginals(self.request)).fits:
                return Estimate(solver.solve(np.empty(0, np.int64))[1], 0.0)
            return log_evidence(self.key, self.request, seen)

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
        log_total: Estimate | Callable[[], Estimate],
        num_means: int | None = None,
    ) -> Answer:
        """With `num_means`, the errors come from the spread of so many chains or blocks."""
        observed, sizes = self.request.evidence.observed, self.request.net.sizes[self.targets]
        errors = errors * np.repeat(~np.isin(self.targets, list(observed)) & (sizes > 1), sizes)
        # Bonferroni's correction, in which the two states of a binary variable count once.
        risk = _RISK / max(1, np.where(sizes > 2, sizes, 1).sum())
        z = student_quantile(risk, num_means) if num_means else normal_quantile(risk)
        error = z * float(errors.max(initial=0))
        fields = self.targets, values, errors, method, verdict, error, num_draws, log_total
        return Answer(self.request.net.domain, *fields, observed, basis=basis, source=self.source)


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
