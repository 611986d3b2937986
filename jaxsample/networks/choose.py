"""The one place that chooses a method. It goes by the model and the budgets, never by the clock."""

from collections.abc import Callable, Iterator

from jaxsample.models.bayes import BayesNet
from jaxsample.networks.elimination.planning import eliminator_for_draws, eliminator_for_marginals
from jaxsample.networks.gibbs.planning import sums_out_findings
from jaxsample.networks.independent import search
from jaxsample.networks.independent.search import Candidate
from jaxsample.networks.request import Request

FIRST_TRY = 8
"""Chains that disagree after one such part of their budget make way for the next method."""
_FEWEST_TEMPERED = 2**20
"""Draws. The pilots and the first round of tempering take about so many."""


def for_marginals(request: Request, affordable: Callable[[Candidate], bool]) -> Iterator[str]:
    """The methods for `query`, in turn. The next is asked for only if one's answer is refused."""
    if eliminator_for_marginals(request).fits:
        yield "exact"
    else:
        yield from _samplers(request, "importance", affordable)


def for_draws(request: Request, affordable: Callable[[Candidate], bool]) -> Iterator[str]:
    """The same for `sample` and `stream`."""
    if not is_prior(request) and eliminator_for_draws(request).fits:
        best = search.best_proposal(request)  # rejection from small tables may be quicker
        yield "rejection" if best and not best.exact and affordable(best) else "exact"
    else:
        yield from _samplers(request, "rejection", affordable)


def _samplers(
    request: Request, from_proposal: str, affordable: Callable[[Candidate], bool]
) -> Iterator[str]:
    """Bounded methods come before chains, which may miss a mode."""

    def has_proposal() -> bool:
        best = search.best_proposal(request)
        return best is not None and (best.exact or affordable(best))

    if is_prior(request):
        yield "forward"
        return
    # Where a cheap proposal is poor, these chains finish long before a search for a larger one.
    chains_first = sums_out_findings(request)
    if not chains_first and has_proposal():
        yield from_proposal
        return
    yield "gibbs"
    # Whoever asks again has chains that disagree, or leave a mode in doubt.
    if chains_first and has_proposal():
        yield from_proposal
    yield "tempering"
    yield "gibbs"  # with all of their budget


def can_temper(max_draws: int | None) -> bool:
    return max_draws is None or max_draws >= _FEWEST_TEMPERED


def is_prior(request: Request) -> bool:
    return isinstance(request.net, BayesNet) and not request.evidence
