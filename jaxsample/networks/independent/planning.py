"""The proposals that a caller can name, each built once for a request."""

from jaxsample.core.checks import require_choice
from jaxsample.core.errors import BudgetError, TooLargeError
from jaxsample.models.bayes import BayesNet
from jaxsample.models.evidence import Evidence
from jaxsample.networks.arguments import PROPOSALS, require_bayes, require_no_evidence
from jaxsample.networks.elimination.eliminator import CHEAP_BUDGET, Eliminator, eliminator_for_draws
from jaxsample.networks.independent import proposals, search
from jaxsample.networks.independent.running import ProposalRunner
from jaxsample.networks.problem import Problem
from jaxsample.networks.request import Request, Targets, cached_by_request
from jaxsample.runtime.cache import cached_plan


def for_forward(request: Request) -> ProposalRunner:
    require_no_evidence(request.evidence)
    return prior(require_bayes(request.net, "Forward sampling"), request.targets)


def for_importance(request: Request, proposal: str) -> ProposalRunner:
    """Weighted draws from the named proposal."""
    require_choice("proposal", proposal, PROPOSALS)
    if proposal == "prior":
        net = require_bayes(request.net, "Likelihood weighting")
        return _likelihood_weighting(net, request.evidence, request.targets)
    if proposal == "exact":
        return _exact_posterior(request)
    if (best := search.best_proposal(request)) is None:
        raise TooLargeError(
            "Exact elimination is over the memory_budget, and mini-buckets are no guide to a "
            f"Markov network of {len(request.net):,} variables. Use gibbs."
        )
    return best.runner


@cached_plan
def prior(net: BayesNet, targets: Targets) -> ProposalRunner:
    return ProposalRunner(proposals.prior(net, Evidence(), targets), "the prior")


@cached_plan
def ancestors(net: BayesNet, variables: tuple[int, ...], evidence: Evidence) -> ProposalRunner:
    """All that a test of the variables needs drawn. For a test of none, any one will do."""
    return ProposalRunner(proposals.prior(net, evidence, variables or (0,)), "the prior")


def refute(request: Request) -> None:
    """Raise `ImpossibleEvidenceError` if a quick elimination proves the evidence impossible."""
    problem = Problem.of(request.net, request.evidence, targets=()).support()
    if (eliminator := Eliminator(problem, CHEAP_BUDGET, hasty=True)).within_reach:
        eliminator.factorise()


def not_found(request: Request, what: str, setting: str) -> BudgetError:
    """The error for evidence that sampling did not meet, unless it can be proved impossible."""
    refute(request)
    return BudgetError(
        f"{what}: the evidence was not found often enough within the budget, though it may be "
        f"possible. Raise {setting}, or use proposal='auto', sample or query, which are made for "
        "unlikely evidence."
    )


@cached_plan
def _likelihood_weighting(net: BayesNet, evidence: Evidence, targets: Targets) -> ProposalRunner:
    tables = proposals.likelihood_weighting(net, evidence, targets)
    return ProposalRunner(tables, "likelihood weighting")


@cached_by_request
def _exact_posterior(request: Request) -> ProposalRunner:
    eliminator = eliminator_for_draws(request)
    eliminator.require_fit()
    return ProposalRunner(proposals.eliminated(eliminator), "the posterior")
