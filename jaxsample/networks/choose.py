"""Choose and build the plan for a request. The choice follows from the model, never the clock."""

import math
from typing import NamedTuple, TypeAlias

import numpy as np

from jaxsample.core.errors import TooLargeError
from jaxsample.models.bayes import BayesNet
from jaxsample.models.evidence import Evidence
from jaxsample.models.network import Network
from jaxsample.networks.elimination.ordering import MOST_SEARCHED
from jaxsample.networks.elimination.posterior import (
    CHEAP_BUDGET,
    CHEAP_ENTRIES,
    Eliminator,
)
from jaxsample.networks.gibbs.plan import GibbsRecipe, LocalUpdates
from jaxsample.networks.gibbs.running import ChainLayout
from jaxsample.networks.gibbs.symmetries import Symmetry, can_relabel, partners
from jaxsample.networks.independent import proposals
from jaxsample.networks.independent.proposals import Recipe
from jaxsample.networks.independent.running import Batches
from jaxsample.networks.problem import Problem, with_zeros
from jaxsample.results.mixing import Sweeping, some_names
from jaxsample.results.weights import WeightSums
from jaxsample.runtime.cache import cached_plan
from jaxsample.runtime.devices import using
from jaxsample.runtime.workers import mesh_for_steps

Targets: TypeAlias = tuple[int, ...] | None

remembers_last = cached_plan

_PILOT_KEY = np.array([0x6A617873, 0x616D706C], np.uint32)
_PILOT_DRAWS = 2**14
_RUNG_GROWTH = 8
_MOST_ELIMINATED_FOR_STARTS = 3000
_HUB_TIES = 16.0
_GOOD_ENOUGH = 2**20
"""A proposal is not improved further once so many draws would meet the default tolerance."""
_HOPELESS_GAP = 60.0
"""Nats between a bound and the mean weight that no affordable table will close."""


class OutOfReachError(TooLargeError):
    """No proposal can be built for a Markov network."""


def _kept(net: BayesNet, evidence: Evidence, targets: Targets) -> np.ndarray:
    if targets is None:
        return np.ones(len(net.sizes), bool)
    return net.ancestors([*targets, *evidence.variables])


@cached_plan
def prior(net: BayesNet, targets: Targets) -> Batches:
    return Batches(proposals.prior(net, _kept(net, Evidence(), targets)))


@cached_plan
def rejection_test(net: BayesNet, evidence: Evidence) -> Batches:
    """The evidence's ancestors, and the test. Without evidence, any one variable will do."""
    return Batches(proposals.prior(net, net.ancestors(evidence.variables or [0]), evidence))


@cached_plan
def predicate_inputs(net: BayesNet, variables: tuple[int, ...]) -> Batches:
    return Batches(proposals.prior(net, net.ancestors(variables or [0])))


@cached_plan
def likelihood_weighting(net: BayesNet, evidence: Evidence, targets: Targets) -> Batches:
    return Batches(proposals.likelihood_weighting(net, _kept(net, evidence, targets), evidence))


def refute(net: Network, evidence: Evidence) -> None:
    """Raise `ImpossibleEvidenceError` if a quick elimination proves the evidence impossible."""
    problem = Problem.of(net, evidence, targets=()).support()
    if (eliminator := Eliminator(problem, CHEAP_BUDGET, hasty=True)).within_reach:
        eliminator.factorise()


class Candidate(NamedTuple):
    """A proposal, and how it did in a pilot run with a key of its own."""

    batches: Batches
    description: str
    pilot: WeightSums | None

    @property
    def exact(self) -> bool:
        return not self.batches.weighted

    @property
    def acceptance_rate(self) -> float:
        """Of rejection sampling from this proposal."""
        return math.exp(self.pilot.log_evidence.value - self.pilot.log_bound) if self.pilot else 0.0

    def draws_needed(self, tolerance: float = 0.01) -> float:
        """Roughly how many draws would bring every marginal within the tolerance."""
        if self.pilot is None:
            return math.inf
        spread, unseen = 1 / self.pilot.ess, self.pilot.unseen_share
        return self.pilot.count * max(4 * spread / tolerance / tolerance, 8 * unseen / tolerance)


@cached_plan
def best_proposal(
    net: Network, evidence: Evidence, targets: Targets, memory_budget: int
) -> Candidate:
    return _search_proposals(net, evidence, targets, memory_budget)[0]


@cached_plan
def exact_posterior(
    net: Network, evidence: Evidence, targets: Targets, memory_budget: int
) -> Batches:
    eliminator = Eliminator(Problem.of(net, evidence, targets), memory_budget)
    eliminator.require_fit()
    return Batches(proposals.eliminated(eliminator.problem, eliminator.factorise()))


def _search_proposals(
    net: Network, evidence: Evidence, targets: Targets, memory_budget: int
) -> tuple[Candidate, Recipe]:
    """Try ever larger tables until a proposal is good, and likelihood weighting if none is."""
    problem = Problem.of(net, evidence, targets)
    tried: list[tuple[Candidate, Recipe]] = []
    eliminator, rung = Eliminator(problem, memory_budget), CHEAP_ENTRIES
    if eliminator.within_reach:
        while True:
            recipe = proposals.eliminated(
                eliminator.problem, eliminator.factorise(rung, tighten=True)
            )
            kind = "a mini-bucket proposal" if recipe.log_weights else "the exact posterior"
            tried = [min([*tried, _try(recipe, kind)], key=_cost)]
            pilot = tried[0][0].pilot
            hopeless = pilot and pilot.log_bound - pilot.log_evidence.value > _HOPELESS_GAP
            if not recipe.log_weights or rung >= eliminator.most_entries:
                break
            if _cost(tried[0]) <= _GOOD_ENOUGH or (hopeless and not eliminator.fits):
                break
            rung = eliminator.most_entries if hopeless else rung * _RUNG_GROWTH
    if isinstance(net, BayesNet) and not (tried and _cost(tried[0]) <= _GOOD_ENOUGH):
        recipe = proposals.likelihood_weighting(net, problem.kept, evidence)
        tried.append(_try(recipe, "likelihood weighting"))
    if not tried:
        raise OutOfReachError(
            f"Exact elimination is over the memory_budget, and mini-buckets are no guide to "
            f"{len(problem.unknown):,} unobserved variables of a Markov network. Use gibbs."
        )
    return min(tried, key=_cost)


def _try(recipe: Recipe, description: str) -> tuple[Candidate, Recipe]:
    batches, logs = Batches(recipe), np.array([recipe.log_bound])
    if batches.weighted:
        count = _PILOT_DRAWS * MOST_SEARCHED // max(MOST_SEARCHED, len(recipe.variables))
        logs = batches.draw(_PILOT_KEY, range(count), 0, np.dtype(np.uint8))[1]
    weighed = WeightSums.of(logs, recipe.log_bound)
    return Candidate(batches, description, weighed[0] if weighed else None), recipe


def _cost(tried: tuple[Candidate, Recipe]) -> float:
    return tried[0].draws_needed()


@cached_plan
def gibbs_chains(
    net: Network,
    evidence: Evidence,
    targets: Targets,
    updates: str,
    memory_budget: int,
    num_chains: int,
) -> tuple[ChainLayout, Sweeping]:
    recipe, sweeping = gibbs_recipe(net, evidence, targets, updates, memory_budget)
    with using(mesh_for_steps(num_chains * recipe.work / recipe.updates.num_turns)):
        return ChainLayout(recipe, num_chains), sweeping


def gibbs_recipe(
    net: Network, evidence: Evidence, targets: Targets, updates: str, memory_budget: int
) -> tuple[GibbsRecipe, Sweeping]:
    problem, textbook = Problem.of(net, evidence, targets), updates == "single-site"
    local = LocalUpdates(
        problem.joined() if textbook else problem, memory_budget, blocked=not textbook
    )
    cheap, informed, proposes = min(memory_budget, CHEAP_BUDGET), None, False
    if not (textbook or local.blocks.complete) and len(problem.unknown) <= MOST_SEARCHED:
        candidate, informed = _search_proposals(net, evidence, targets, memory_budget)
        proposes = candidate.pilot is not None
    elif _worth_eliminating(local):
        informed = _eliminated(problem, cheap)
    elif isinstance(net, BayesNet):
        informed = proposals.likelihood_weighting(net, problem.kept, evidence)
    if informed and not (textbook or informed.log_weights):
        return GibbsRecipe(informed.updates, informed), Sweeping("one exact block", exact=True)

    symmetry, compared, ordered = None, None, None
    if not textbook and can_relabel(problem):
        symmetry = Symmetry(problem, local.stacks)
        compared = partners(problem.unknown[problem.unknown < len(net)], local.ties[: len(net)])
    exact_starts = informed is not None and not informed.log_weights
    if not (isinstance(net, BayesNet) or proposes or exact_starts or with_zeros(local.stacks)):
        ordered = problem.unknown  # an ordered phase may be out of reach from any disordered start
    flat = _eliminated(problem.support(), cheap)
    recipe = GibbsRecipe(local.updates(), flat, informed, proposes, symmetry, ordered)
    if proposes:
        return recipe, Sweeping("local updates and global proposals", partners=compared)
    kind, unguided = "single-site" if textbook else "local", informed is None and _has_hub(local)
    return recipe, Sweeping(
        f"{kind} updates", _trap(net, local), partners=compared, unguided=unguided
    )


def _worth_eliminating(local: LocalUpdates) -> bool:
    count = len(local.problem.unknown)
    return count <= _MOST_ELIMINATED_FOR_STARTS or (count <= MOST_SEARCHED and _has_hub(local))


def _has_hub(local: LocalUpdates) -> bool:
    """Whether some variable's ties add up to enough to hold it in place, however weak each is."""
    return bool(local.ties.max() >= _HUB_TIES)


def _eliminated(problem: Problem, memory_budget: int) -> Recipe:
    eliminator = Eliminator(problem, memory_budget, hasty=True)
    return proposals.eliminated(eliminator.problem, eliminator.factorise())


def _trap(net: Network, local: LocalUpdates) -> str | None:
    variables = local.trap()
    if not variables:
        return None
    names = [net.variables[variable] for variable in variables if variable < len(net)]
    return (
        f"Zeros in the tables of {some_names(names) or 'a noisy node'} may trap these updates in "
        "part of the states, and no length of run would show it. Use updates='auto' with a larger "
        "memory_budget, or importance."
    )
