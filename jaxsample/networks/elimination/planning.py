"""A request's order of elimination, which is searched for once."""

import numpy as np

from jaxsample.models.evidence import Evidence
from jaxsample.models.network import Network
from jaxsample.networks.elimination.eliminator import BYTES_TO_DRAW, BYTES_TO_SOLVE, Eliminator
from jaxsample.networks.elimination.ordering import MOST_SEARCHED
from jaxsample.networks.problem import Problem
from jaxsample.networks.request import Targets
from jaxsample.runtime.cache import cached_plan

_MOST_BARREN_SEARCHED = 3000
"""Beyond this many variables that could be drawn forward, drawing beats a search for an order."""


@cached_plan
def eliminator_for_marginals(
    net: Network, evidence: Evidence, targets: Targets, budget: int
) -> Eliminator:
    """Exact marginals need the barren variables eliminated too."""
    problem = Problem.of(net, evidence, targets)
    few_barren = np.count_nonzero(problem.depths[problem.kept]) <= _MOST_BARREN_SEARCHED
    most_searched = MOST_SEARCHED if few_barren else _MOST_BARREN_SEARCHED
    return Eliminator(problem.joined(), budget, BYTES_TO_SOLVE, most_searched=most_searched)


@cached_plan
def eliminator_for_draws(
    net: Network, evidence: Evidence, targets: Targets, budget: int
) -> Eliminator:
    problem = Problem.of(net, evidence, targets)
    if problem.barren:
        return Eliminator(problem, budget)
    return eliminator_for_marginals(net, evidence, targets, budget).costing(BYTES_TO_DRAW)
