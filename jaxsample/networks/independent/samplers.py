"""Forward, rejection and importance sampling by name: plan, run, and wrap the draws."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from jax.sharding import Mesh

from jaxsample.core.bits import Purpose, derive_on_host, host_key
from jaxsample.core.checks import require_choice
from jaxsample.models.bayes import BayesNet
from jaxsample.models.evidence import Findings
from jaxsample.models.network import Network, require_network
from jaxsample.networks import arguments
from jaxsample.networks.arguments import MEMORY_BUDGET
from jaxsample.networks.independent import planning
from jaxsample.networks.independent.acceptance import Acceptance, PredicateAcceptance
from jaxsample.networks.independent.running import Numbers, ProposalRunner
from jaxsample.networks.request import Interventions, Request
from jaxsample.results.columns import Draws
from jaxsample.results.estimators import ImportanceEstimator, RatioEstimator, RejectionEstimator
from jaxsample.results.samples import Samples
from jaxsample.results.weights import WeightSums
from jaxsample.runtime.devices import using


def forward(
    key: Any,
    net: BayesNet,
    num_draws: int,
    *,
    do: Interventions | None = None,
    evidence: None = None,
    mesh: Mesh | None = None,
) -> Samples:
    """Independent draws from a Bayesian network, each variable given its parents.

    `evidence` is only there to be refused. Here and in every sampler, `do` applies hard or soft
    interventions, as `BayesNet.intervene` does, and the work is spread over `mesh`, by default
    over all local devices. The draws do not depend on it.

    >>> import jax, jaxsample as js
    >>> forward(jax.random.key(0), js.load("asia"), 5, do={"smoke": "yes"}).values.shape
    (5, 8)
    """
    arguments.require_no_evidence(evidence)
    key = host_key(key)
    request = Request.of(arguments.require_bayes(net, "Forward sampling"), do=do)
    count = arguments.require_draws(net, num_draws, least=0)
    with using(mesh):
        return unweighted(key, request, planning.for_forward(request), range(count))


def importance(
    key: Any,
    net: Network,
    num_draws: int,
    *,
    evidence: Findings | None = None,
    do: Interventions | None = None,
    proposal: str = "auto",
    memory_budget: int = MEMORY_BUDGET,
    mesh: Mesh | None = None,
) -> Samples:
    """Weighted draws from the posterior, and an estimate of P(e), or of Z for a Markov network.

    `proposal="prior"` is likelihood weighting. `"auto"` builds a proposal by elimination, within
    `memory_budget` bytes. `"exact"` is the posterior itself, if that fits.
    """
    key, request = host_key(key), Request.of(net, evidence, do, memory_budget)
    count = arguments.require_draws(request.net, num_draws)
    with using(mesh):
        return weighted(key, request, proposal, count)


def rejection(
    key: Any,
    net: Network,
    num_draws: int,
    *,
    evidence: Findings | Callable[[Draws], Any] | None = None,
    do: Interventions | None = None,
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
    request = Request.of(net, None if callable(evidence) else evidence, do, memory_budget)
    count = arguments.require_draws(request.net, num_draws)
    with using(mesh):
        if callable(evidence):
            test: Acceptance = PredicateAcceptance(request, proposal, key, evidence)
        else:
            test = Acceptance(request, proposal)
        return accepted(key, request, test, count, max_draws, ratio=estimator == "ratio")


def unweighted(
    key: np.ndarray, request: Request, runner: ProposalRunner, numbers: Numbers
) -> Samples:
    return _draw(key, request, runner, numbers)[0]


def weighted(key: np.ndarray, request: Request, proposal: str, count: int) -> Samples:
    runner = planning.for_importance(request, proposal)
    draws, logs = _draw(key, request, runner, range(count))
    if not (weighed := WeightSums.of(logs, runner.log_bound, exact=not runner.weighted)):
        raise planning.not_found(request, f"None of {count:,} draws has any weight", "num_draws")
    return dataclasses.replace(draws, estimator=ImportanceEstimator(logs, *weighed))


def accepted(
    key: np.ndarray,
    request: Request,
    test: Acceptance,
    count: int,
    max_draws: int | None,
    *,
    ratio: bool = False,
) -> Samples:
    def run(key: np.ndarray) -> tuple[np.ndarray, WeightSums]:
        numbers = np.concatenate(list(test.first(key, count, max_draws)))
        tried, bound = int(numbers[-1]) + 1, test.tested.log_bound
        return numbers, WeightSums(tried, count, count, bound, bound, test.passes_all)

    numbers, sums = run(key)
    estimator = RejectionEstimator(sums)
    if ratio:
        estimator = RatioEstimator(sums, run(derive_on_host(key, Purpose.REPLICATE))[1])
    return dataclasses.replace(unweighted(key, request, test.whole, numbers), estimator=estimator)


def _draw(
    key: np.ndarray, request: Request, runner: ProposalRunner, numbers: Numbers
) -> tuple[Samples, np.ndarray]:
    domain = request.net.domain
    values, logs = runner.draw(key, numbers, len(domain), domain.dtype)
    return Samples(domain, values.T, frozenset(request.evidence.observed)), logs
