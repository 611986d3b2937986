"""Decide how chains start and move: the updates, starts and jumps that a model calls for."""

import numpy as np

from jaxsample.core.display import some_names
from jaxsample.models.bayes import BayesNet
from jaxsample.models.network import Network
from jaxsample.networks.elimination.eliminator import CHEAP_BUDGET, Eliminator
from jaxsample.networks.elimination.planning import eliminator_for_draws
from jaxsample.networks.gibbs.beliefs import BeliefPropagation
from jaxsample.networks.gibbs.jumps import JumpTables
from jaxsample.networks.gibbs.modes import find_modes, hubs_of
from jaxsample.networks.gibbs.noisy import Collapsed
from jaxsample.networks.gibbs.ordered import is_potts_like, ordered_starts
from jaxsample.networks.gibbs.plan import GibbsTables, LocalUpdates
from jaxsample.networks.gibbs.running import ChainLayout
from jaxsample.networks.gibbs.symmetries import Symmetry, can_relabel, partners
from jaxsample.networks.independent import proposals, search
from jaxsample.networks.independent.proposals import ProposalTables
from jaxsample.networks.problem import Problem, with_zeros
from jaxsample.networks.request import Request, cached_by_request
from jaxsample.results.mixing import SweepTraits
from jaxsample.runtime.devices import using
from jaxsample.runtime.workers import mesh_for_steps

_MOST_ELIMINATED_FOR_STARTS = 3000
"""A larger model is eliminated only if it has a hub, and only exactly."""


@cached_by_request
def chain_layout(
    request: Request, updates: str, num_chains: int
) -> tuple[ChainLayout, SweepTraits]:
    tables, traits = gibbs_tables(request, updates)
    with using(mesh_for_steps(num_chains * tables.work / tables.updates.num_turns)):
        return ChainLayout(tables, num_chains), traits


def sums_out_findings(request: Request) -> bool:
    """Whether chains would run on the causes of observed noisy nodes, having no good proposal."""
    if _without_findings(request) is None:
        return False
    cheap = search.cheap_proposal(request)
    return not (cheap and cheap.is_good)


def gibbs_tables(request: Request, updates: str) -> tuple[GibbsTables, SweepTraits]:
    net, evidence, targets, budget = request
    problem, textbook = Problem.of(net, evidence, targets), updates == "single-site"
    candidate = None
    if not textbook and sums_out_findings(request):
        local, cheap = _without_findings(request), search.cheap_proposal(request)
        assert local is not None
        informed = cheap.tables if cheap else None
    else:
        local = LocalUpdates(
            problem.joined() if textbook else problem, budget, blocked=not textbook
        )
        if not (textbook or local.blocks.complete) and eliminator_for_draws(request).within_reach:
            candidate = search.best_proposal(request)
        informed = candidate.tables if candidate else _informed_starts(request, problem, local)
    exact_starts = informed is not None and not informed.log_weights
    if informed and exact_starts and not textbook:
        return GibbsTables(informed.updates, informed), SweepTraits("one exact block", exact=True)

    proposes = candidate is not None and candidate.pilot is not None
    symmetry, compared, ordered, jumps = None, None, None, None
    if not (textbook or local.findings) and can_relabel(problem):
        symmetry = Symmetry(problem, local.stacks)
        compared = partners(problem.unknown[problem.unknown < len(net)], local.ties[: len(net)])
    if not (exact_starts or (candidate and candidate.is_good)):  # those miss no mode
        jumps = _jumps(local, shifts=symmetry is not None, enabled=not textbook)
        may_order = not isinstance(net, BayesNet) or is_potts_like(local.stacks)
        if may_order and not (with_zeros(local.stacks) or local.findings):
            ordered = ordered_starts(local.stacks, problem.sizes, problem.unknown)
    flat = Eliminator(problem.support(), min(budget, CHEAP_BUDGET), hasty=True)
    tables = GibbsTables(
        local.updates(),
        _proposal(flat),
        informed,
        proposes,
        symmetry,
        ordered,
        jumps,
        local.findings,
    )
    moves = {
        "single-site updates" if textbook else "local updates": True,
        "global proposals": proposes,
        "jumps between modes": jumps is not None and jumps.enabled,
    }
    description = " and ".join(move for move, made in moves.items() if made)
    trap = None if proposes else _trap(net, local)
    return tables, SweepTraits(description, trap, partners=compared)


@cached_by_request
def _without_findings(request: Request) -> LocalUpdates | None:
    """Updates with the observed noisy nodes summed out, if there are any and nothing can trap."""
    net, evidence, targets, budget = request
    if not (isinstance(net, BayesNet) and net.noisy_nodes):
        return None
    findings = Collapsed(net, Problem.of(net, evidence, targets).propagated())
    if not findings.is_sound():
        return None
    local = LocalUpdates(findings.problem, budget, blocked=True, findings=findings)
    return None if local.trap() else local


def _informed_starts(
    request: Request, problem: Problem, local: LocalUpdates
) -> ProposalTables | None:
    if len(local.problem.unknown) <= _MOST_ELIMINATED_FOR_STARTS or len(hubs_of(local.holds)):
        budget = min(request.memory_budget, CHEAP_BUDGET)
        eliminator = Eliminator(
            problem, budget, hasty=True, most_searched=_MOST_ELIMINATED_FOR_STARTS
        )
        if eliminator.within_reach:
            return _proposal(eliminator)
    if isinstance(request.net, BayesNet):
        return proposals.likelihood_weighting(request.net, request.evidence, request.targets)
    return None


def _proposal(eliminator: Eliminator) -> ProposalTables:
    return proposals.eliminated(eliminator.problem, eliminator.factorise())


def _jumps(local: LocalUpdates, *, shifts: bool, enabled: bool) -> JumpTables | None:
    logs, order = local.stacks, local.problem.sweep
    scopes = [stack.scopes for stack in logs]
    if findings := local.findings:  # beliefs pass through the hidden variables, which are tables
        scopes, logs = scopes + findings.scopes, findings.original.clamped()[0]
        order = np.where(findings.hidden, np.inf, order)
    graph = BeliefPropagation(logs, local.problem.sizes, local.problem.unknown)
    modes = find_modes(graph, scopes, local.holds, shifts=shifts)
    return JumpTables(modes, order, local.stacks, enabled=enabled) if modes else None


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
