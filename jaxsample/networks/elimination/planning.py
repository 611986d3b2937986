"""A request's order of elimination, which is searched for once."""

import numpy as np

from jaxsample.networks.elimination.eliminator import BYTES_TO_DRAW, BYTES_TO_SOLVE, Eliminator
from jaxsample.networks.elimination.ordering import MOST_SEARCHED
from jaxsample.networks.problem import Problem
from jaxsample.networks.request import Request, cached_by_request

_MOST_BARREN_SEARCHED = 3000
"""Beyond this many variables that could be drawn forward, drawing beats a search for an order."""


@cached_by_request
def eliminator_for_marginals(request: Request) -> Eliminator:
    """Exact marginals need the barren variables eliminated too."""
    problem = Problem.of(request.net, request.evidence, request.targets)
    few_barren = np.count_nonzero(problem.depths[problem.kept]) <= _MOST_BARREN_SEARCHED
    most_searched = MOST_SEARCHED if few_barren else _MOST_BARREN_SEARCHED
    return Eliminator(
        problem.joined(), request.memory_budget, BYTES_TO_SOLVE, most_searched=most_searched
    )


@cached_by_request
def eliminator_for_draws(request: Request) -> Eliminator:
    problem = Problem.of(request.net, request.evidence, request.targets)
    if problem.barren:
        return Eliminator(problem, request.memory_budget)
    return eliminator_for_marginals(request).with_entry_size(BYTES_TO_DRAW)
