"""The one place that chooses a method. It goes by the model and the budgets, never by the clock."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from jaxsample.models.bayes import BayesNet
from jaxsample.networks.arguments import draw_budget
from jaxsample.networks.elimination.eliminator import eliminator_for_draws, eliminator_for_marginals
from jaxsample.networks.gibbs.planning import sums_out_findings
from jaxsample.networks.independent.search import Candidate, best_proposal
from jaxsample.networks.request import Request

_FIRST_TRY = 8
_FEWEST_TEMPERED = 2**20
"""Draws. The pilots and the first round of tempering take about so many."""


class Choice(NamedTuple):
    method: str
    proposal: str = "auto"
    part: int = 1
    """Chains that disagree after one such part of their budget make way for the next choice."""


def for_marginals(
    request: Request, method: str, proposal: str | None, tolerance: float, max_draws: int | None
) -> Iterator[Choice]:
    """The choices for `query`, in turn. The next is asked for only if one's answer is refused."""

    def affordable(best: Candidate) -> bool:
        return 2 * best.draws_needed(tolerance) <= draw_budget(max_draws, best.runner.work)

    if method != "auto":
        yield Choice(method, proposal or _usual_proposal(request, method))
    elif eliminator_for_marginals(request).fits:
        yield Choice("exact")
    else:
        yield from _samplers(request, "importance", affordable, max_draws, resumes=True)


def for_draws(
    request: Request, method: str, count: int, max_draws: int | None, budget: int
) -> Iterator[Choice]:
    """The same for `sample` and `stream`. The `budget` is `max_draws`, or else its default."""

    def affordable(best: Candidate) -> bool:
        return 2 * count <= math.exp(-best.gap) * budget

    if method in ("auto", "exact") and _is_prior(request):
        yield Choice("forward")
    elif method != "auto":
        yield Choice(method, _usual_proposal(request, method))
    elif not eliminator_for_draws(request).fits:
        yield from _samplers(request, "rejection", affordable, max_draws, resumes=False)
    elif (best := best_proposal(request)) and (best.exact or affordable(best)):
        yield Choice("exact" if best.exact else "rejection")  # from small tables, so it is quicker
    else:
        yield Choice("exact", "exact")


def _samplers(
    request: Request,
    from_proposal: str,
    affordable: Callable[[Candidate], bool],
    max_draws: int | None,
    *,
    resumes: bool,
) -> Iterator[Choice]:
    """Bounded methods come before chains, which may miss a mode.

    Unless the caller `resumes` its chains, they are only cut short for the sake of tempering.
    """

    def has_proposal() -> bool:
        best = best_proposal(request)
        return best is not None and (best.exact or affordable(best))

    if _is_prior(request):
        yield Choice("forward")
        return
    # Where a cheap proposal is poor, these chains finish long before a search for a larger one.
    chains_first = sums_out_findings(request)
    if not chains_first and has_proposal():
        yield Choice(from_proposal)
        return
    tempers = max_draws is None or max_draws >= _FEWEST_TEMPERED
    yield Choice("gibbs", part=_FIRST_TRY if tempers or resumes else 1)
    # Whoever asks again has chains that disagree, or leave a mode in doubt.
    if chains_first and has_proposal():
        yield Choice(from_proposal)
    if tempers:
        yield Choice("tempering")
    if tempers or resumes:
        yield Choice("gibbs")


def _usual_proposal(request: Request, method: str) -> str:
    if method == "rejection" and isinstance(request.net, BayesNet):
        return "prior"
    return "exact" if method == "exact" else "auto"


def _is_prior(request: Request) -> bool:
    return isinstance(request.net, BayesNet) and not request.evidence
