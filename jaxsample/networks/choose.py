"""The one place that chooses a method. It goes by the model and the budgets, never by the clock."""

from collections.abc import Callable, Iterator

import numpy as np

from jaxsample.models.bayes import BayesNet
from jaxsample.models.evidence import Evidence
from jaxsample.models.network import Network
from jaxsample.networks.elimination.ordering import MOST_SEARCHED
from jaxsample.networks.elimination.posterior import BYTES_TO_SOLVE, Eliminator
from jaxsample.networks.gibbs.planning import sums_out_findings
from jaxsample.networks.independent import search
from jaxsample.networks.independent.search import Candidate
from jaxsample.networks.problem import Problem
from jaxsample.networks.request import Request, Targets
from jaxsample.runtime.cache import cached_plan

_MOST_BARREN_SEARCHED = 3000
"""Beyond this many variables that could be drawn forward, drawing beats a search for an order."""


def for_marginals(request: Request, affordable: Callable[[Candidate], bool]) -> Iterator[str]:
    """The methods for `query`, in turn. The next is asked for only if one's answer is refused."""
    if solver(*request).fits:
        yield "exact"
    else:
        yield from _samplers(request, "importance", affordable)


def for_draws(request: Request, affordable: Callable[[Candidate], bool]) -> Iterator[str]:
    """The same for `sample` and `stream`."""
    if not is_prior(request) and search.eliminator(*request).fits:
        best = search.best_proposal(*request)  # rejection from small tables may be quicker
        yield "rejection" if best and not best.exact and affordable(best) else "exact"
    else:
        yield from _samplers(request, "rejection", affordable)


def _samplers(
    request: Request, from_proposal: str, affordable: Callable[[Candidate], bool]
) -> Iterator[str]:
    """Bounded methods come before chains, which may miss a mode."""

    def has_proposal() -> bool:
        best = search.best_proposal(*request)
        return best is not None and (best.exact or affordable(best))

    if is_prior(request):
        yield "forward"
        return
    # Where a cheap proposal is poor, these chains finish long before a search for a larger one.
    chains_first = sums_out_findings(*request)
    if not chains_first and has_proposal():
        yield from_proposal
        return
    yield "gibbs"
    # Whoever asks again has chains that disagree, or leave a mode in doubt.
    if chains_first and has_proposal():
        yield from_proposal


def is_prior(request: Request) -> bool:
    return isinstance(request.net, BayesNet) and not request.evidence


@cached_plan
def solver(net: Network, evidence: Evidence, targets: Targets, memory_budget: int) -> Eliminator:
    """For exact marginals, which unlike draws need the barren variables eliminated too."""
    problem = Problem.of(net, evidence, targets)
    few_barren = np.count_nonzero(problem.depths[problem.kept]) <= _MOST_BARREN_SEARCHED
    most_searched = MOST_SEARCHED if few_barren else _MOST_BARREN_SEARCHED
    return Eliminator(problem.joined(), memory_budget, BYTES_TO_SOLVE, most_searched=most_searched)
