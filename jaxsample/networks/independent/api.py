"""Forward, rejection and importance sampling by name: plan, run, and wrap the draws."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from jax.sharding import Mesh

from jaxsample.core.bits import NUM_COUNTERS, Purpose, derive, host_key
from jaxsample.core.checks import require_choice
from jaxsample.core.errors import ArgumentError, BudgetError
from jaxsample.models.bayes import BayesNet
from jaxsample.models.evidence import Evidence, Findings, parse_evidence
from jaxsample.models.network import Network, require_network
from jaxsample.networks import arguments
from jaxsample.networks import choose as planning
from jaxsample.networks.arguments import MEMORY_BUDGET
from jaxsample.networks.independent.running import Batches, Numbers
from jaxsample.results.columns import Draws
from jaxsample.results.estimators import Accepted, Ratio, Weighted
from jaxsample.results.samples import Samples
from jaxsample.results.weights import WeightSums
from jaxsample.runtime.devices import using
from jaxsample.runtime.workers import doubling, progress_bar, spans

PROPOSALS = ("auto", "exact", "prior")

_PROPOSALS_PER_DRAW = 100
"""By default, rejection may propose at least so many draws for each that it must accept."""
_WORK_BEFORE_REFUTING = 2**22
_CHUNKS_GATHERED = 32


def forward(
    key: Any,
    net: BayesNet,
    num_draws: int,
    *,
    do: Mapping[str, Any] | None = None,
    evidence: None = None,
    mesh: Mesh | None = None,
) -> Samples:
    """Independent draws from a Bayesian network, each variable given its parents.

    `do` applies hard or soft interventions, as `BayesNet.intervene` does. `evidence` is only
    there to be refused. Here and in every sampler, the work is spread over `mesh`, by default
    over all local devices, and the draws do not depend on it.

    >>> import jax, jaxsample as js
    >>> forward(jax.random.key(0), js.load("asia"), 5, do={"smoke": "yes"}).values.shape
    (5, 8)
    """
    arguments.require_no_evidence(evidence)
    key = host_key(key)
    net = arguments.require_bayes(net, "Forward sampling")
    count = arguments.require_draws(net, num_draws, least=0)
    net = net if do is None else net.intervene(do)
    with using(mesh):
        values, _ = _draw(key, net, planning.prior(net, None), range(count))
    return Samples(net.domain, values, frozenset())


def importance(
    key: Any,
    net: Network,
    num_draws: int,
    *,
    evidence: Findings | None = None,
    proposal: str = "auto",
    memory_budget: int = MEMORY_BUDGET,
    mesh: Mesh | None = None,
) -> Samples:
    """Weighted draws from the posterior, and an estimate of P(e), or of Z for a Markov network.

    `proposal="prior"` is likelihood weighting. `"auto"` builds a proposal by elimination, within
    `memory_budget` bytes. `"exact"` is the posterior itself, if that fits.
    """
    key = host_key(key)
    count = arguments.require_draws(net, num_draws)
    with using(mesh):
        findings, batches = weighted_batches(net, evidence, proposal, memory_budget)
    values, logs = _draw(key, net, batches, range(count))
    if not (weighed := WeightSums.of(logs, batches.log_bound, exact=not batches.weighted)):
        raise not_found(net, findings, f"None of {count:,} draws has any weight", "num_draws")
    return Samples(net.domain, values, frozenset(findings.observed), Weighted(logs, *weighed))


def rejection(
    key: Any,
    net: Network,
    num_draws: int,
    *,
    evidence: Findings | Callable[[Draws], Any] | None = None,
    proposal: str = "prior",
    estimator: str = "fraction",
    max_draws: int | None = None,
    memory_budget: int = MEMORY_BUDGET,
    mesh: Mesh | None = None,
) -> Samples:
    """Exactly `num_draws` independent draws from the posterior, among at most `max_draws` tried.

    `evidence` may also be a predicate on whole draws, written as for `Samples.expectation`.
    `proposal` is as for `importance`. With `estimator="ratio"`, estimates are P(y, e) from this
    run over P(e) from a second one, instead of the fraction of the accepted draws.
    """
    key = host_key(key)
    require_network(net, "Rejection sampling")
    require_choice("estimator", estimator, ("fraction", "ratio"))
    count = arguments.require_draws(net, num_draws)
    with using(mesh):
        findings, test, full = rejection_batches(key, net, evidence, proposal, memory_budget)

    def accept(key: np.ndarray) -> tuple[np.ndarray, WeightSums]:
        numbers = np.concatenate(list(accepted_numbers(key, net, findings, test, count, max_draws)))
        bound = test.batches.log_bound
        return numbers, WeightSums(
            int(numbers[-1]) + 1, count, count, bound, bound, test.passes_all
        )

    numbers, sums = accept(key)
    accepted = Accepted(sums)
    if estimator == "ratio":
        accepted = Ratio(sums, accept(np.array(derive(key, Purpose.REPLICATE)))[1])
    values, _ = _draw(key, net, full, numbers)
    return Samples(net.domain, values, frozenset(findings.observed), accepted)


class Test:
    """Which draws rejection sampling keeps."""

    def __init__(self, batches: Batches) -> None:
        self.batches = batches

    @property
    def passes_all(self) -> bool:
        return not self.batches.weighted

    def accepted(self, key: np.ndarray, numbers: range) -> Iterator[np.ndarray]:
        """The numbers of the accepted draws, a chunk at a time."""

        def test(span: range) -> list[np.ndarray]:
            return [(np.flatnonzero(self._passes(key, span)) + span.start).astype(np.uint32)]

        chunks = spans(numbers.start, numbers.stop, self.batches.chunk_size)
        if self.passes_all:
            return (np.arange(span.start, span.stop, dtype=np.uint32) for span in chunks)
        return (found for (found,) in self.batches.hosts.map(test, chunks))

    def gathered(self, key: np.ndarray, numbers: range) -> Iterator[np.ndarray]:
        """The same, in groups that are large enough to share out, and small enough to hold."""
        size = _CHUNKS_GATHERED * self.batches.chunk_size
        for span in spans(numbers.start, numbers.stop, size):
            yield np.concatenate(list(self.accepted(key, span)))

    def _passes(self, key: np.ndarray, numbers: range) -> np.ndarray:
        return self.batches.accepts(key, numbers)


class _PredicateTest(Test):
    """A user's predicate, on the ancestors of the variables that it read in a trial."""

    passes_all = False

    def __init__(self, key: np.ndarray, net: BayesNet, predicate: Callable[[Draws], Any]) -> None:
        values, _ = _draw(key, net, planning.prior(net, None), range(64))
        trial = Draws(net.domain, values)
        trial.holds(predicate, (len(values),))
        self._net, self._predicate = net, predicate
        super().__init__(planning.predicate_inputs(net, tuple(sorted(trial.variables_read))))

    def _passes(self, key: np.ndarray, numbers: range) -> np.ndarray:
        values, _ = self.batches.chunk(key, numbers)
        draws = Draws(self._net.domain, values.T, self.batches.variables)
        return draws.holds(self._predicate, (len(numbers),))


def rejection_batches(
    key: np.ndarray,
    net: Network,
    evidence: Findings | Callable[[Draws], Any] | None,
    proposal: str,
    memory_budget: int,
) -> tuple[Evidence, Test, Batches]:
    """The test, and the plan that makes the whole of each draw that passes it."""
    if proposal != "prior":
        if callable(evidence):
            raise ArgumentError("A predicate on whole draws needs proposal='prior'.")
        findings, batches = weighted_batches(net, evidence, proposal, memory_budget)
        return findings, Test(batches), batches
    bayes = arguments.require_bayes(net, "Rejection from the prior")
    if callable(evidence):
        return Evidence(), _PredicateTest(key, bayes, evidence), planning.prior(bayes, None)
    findings = parse_evidence(net.domain, evidence)
    return findings, Test(planning.rejection_test(bayes, findings)), planning.prior(bayes, None)


def accepted_numbers(
    key: np.ndarray, net: Network, findings: Evidence, test: Test, count: int, max_draws: int | None
) -> Iterator[np.ndarray]:
    """The numbers of the first `count` draws that pass the test, a chunk at a time."""
    at_least = min(NUM_COUNTERS, _PROPOSALS_PER_DRAW * count)
    budget = arguments.draw_budget(max_draws, test.batches.work, at_least)
    if budget < count:
        raise ArgumentError(f"max_draws is {budget:,}, less than the {count:,} draws asked for.")
    found, patience = 0, max(64, _WORK_BEFORE_REFUTING // len(test.batches.variables))
    with progress_bar("Accepting", count, "draws") as bar:
        for stage in doubling(min(4 * count + 2**12, patience), budget):
            for numbers in test.accepted(key, stage):
                yield numbers[: count - found]
                found += len(numbers)
                if found >= count:
                    return
                bar.update(len(numbers))
            if stage.start < patience <= stage.stop and not found:
                planning.refute(net, findings)
            # Stop once even a rate far above the one seen could not finish within the budget.
            if (found + 6 * math.sqrt(found) + 20) * budget < count * stage.stop:
                break
    raise not_found(
        net,
        findings,
        f"Only {found:,} of {count:,} draws were accepted in {stage.stop:,} tries, too few to "
        f"finish in {budget:,}",
        "max_draws",
    )


def not_found(net: Network, findings: Evidence, what: str, setting: str) -> BudgetError:
    """The error for evidence that sampling did not meet, unless it can be proved impossible."""
    planning.refute(net, findings)
    return BudgetError(
        f"{what}: the evidence was not found often enough within the budget, though it may be "
        f"possible. Raise {setting}, or use proposal='auto', sample or query, which are made for "
        "unlikely evidence."
    )


def weighted_batches(
    net: Network, evidence: Findings | None, proposal: str, memory_budget: int
) -> tuple[Evidence, Batches]:
    """Check the arguments of importance sampling, and plan it."""
    require_network(net)
    require_choice("proposal", proposal, PROPOSALS)
    findings = parse_evidence(net.domain, evidence)
    budget = arguments.budget_in_bytes(memory_budget)
    if proposal == "auto":
        return findings, planning.best_proposal(net, findings, None, budget).batches
    if proposal == "exact":
        return findings, planning.exact_posterior(net, findings, None, budget)
    bayes = arguments.require_bayes(net, "Likelihood weighting")
    return findings, planning.likelihood_weighting(bayes, findings, None)


def _draw(
    key: np.ndarray, net: Network, batches: Batches, numbers: Numbers
) -> tuple[np.ndarray, np.ndarray]:
    values, logs = batches.draw(key, numbers, len(net), net.domain.dtype)
    return values.T, logs
