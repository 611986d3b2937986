"""Decide how chains start and move: the updates, starts and jumps that a model calls for."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxsample.core.display import some_names
from jaxsample.models.bayes import BayesNet
from jaxsample.models.network import Network
from jaxsample.networks.elimination.eliminator import CHEAP_BUDGET, Eliminator, eliminator_for_draws
from jaxsample.networks.gibbs.jumps import JumpTables
from jaxsample.networks.gibbs.kernel import GibbsPlan
from jaxsample.networks.gibbs.modes.beliefs import BeliefPropagation
from jaxsample.networks.gibbs.modes.ordered import is_potts_like, ordered_starts
from jaxsample.networks.gibbs.modes.search import find_modes, hubs_of
from jaxsample.networks.gibbs.noisy import CollapsedProblem
from jaxsample.networks.gibbs.symmetries import Symmetry, can_relabel, partners
from jaxsample.networks.gibbs.updates import LocalUpdates
from jaxsample.networks.independent import proposals, search
from jaxsample.networks.independent.proposals import ProposalTables
from jaxsample.networks.problem import Problem, with_zeros
from jaxsample.networks.request import Request, cached_by_request
from jaxsample.networks.sweep.schedule import Updates, build_schedule, slots_by_variable
from jaxsample.results.mixing import SweepTraits
from jaxsample.runtime.tiling import Tiling

_MOST_ELIMINATED_FOR_STARTS = 3000
"""A larger model is eliminated only if it has a hub, and only exactly."""


class GibbsTables(NamedTuple):
    """A Gibbs plan before it is laid out for a device."""

    traits: SweepTraits
    updates: Updates
    starts: ProposalTables
    informed_starts: ProposalTables | None = None
    proposes: bool = False
    """Whether the informed starts also serve as a global move."""
    symmetry: Symmetry | None = None
    ordered: Int[np.ndarray, "start variable"] | None = None
    jumps: JumpTables | None = None
    findings: CollapsedProblem | None = None

    @property
    def work(self) -> float:
        """The lookups in one sweep, counted alike on every device."""
        moves = 2 * self.informed_starts.work if self.informed_starts and self.proposes else 0
        others = self.symmetry, self.jumps, self.findings
        return self.updates.work + moves + sum(other.work for other in others if other)

    def lay_out(self, tiling: Tiling, lanes: int) -> GibbsPlan:
        variables, sizes = self.starts.variables, self.starts.sizes
        schedule = build_schedule(self.updates, variables, sizes, lanes=lanes, tiling=tiling)
        relabelling = None
        if self.symmetry:
            slots = slots_by_variable(schedule, variables)
            relabelling = self.symmetry.lay_out(slots, np.size(schedule.holders), tiling, lanes)
        ordered = None if self.ordered is None else self.ordered[:, variables]
        informed = self.informed_starts.lay_out(tiling, lanes) if self.informed_starts else None
        proposal = informed if self.proposes else None
        flat = self.starts.lay_out(tiling, lanes)
        jumps = self.jumps.lay_out(variables, tiling, lanes) if self.jumps else None
        causes = self.findings.lay_out(tiling, lanes) if self.findings else None
        return GibbsPlan(schedule, flat, informed, ordered, proposal, relabelling, jumps, causes)


def sums_out_findings(request: Request) -> bool:
    """Whether chains would run on the causes of observed noisy nodes, having no good proposal."""
    if _without_findings(request) is None:
        return False
    cheap = search.cheap_proposal(request)
    return not (cheap and cheap.is_good)


def gibbs_tables(request: Request, updates: str) -> GibbsTables:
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
        if not (textbook or local.joins_all) and eliminator_for_draws(request).within_reach:
            candidate = search.best_proposal(request)
        informed = candidate.tables if candidate else _informed_starts(request, problem, local)
    exact_starts = informed is not None and not informed.log_weights
    if informed and exact_starts and not textbook:
        return GibbsTables(SweepTraits("one exact block", exact=True), informed.updates, informed)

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
    moves = {
        "single-site updates" if textbook else "local updates": True,
        "global proposals": proposes,
        "jumps between modes": jumps is not None and jumps.enabled,
    }
    description = " and ".join(move for move, made in moves.items() if made)
    traits = SweepTraits(description, None if proposes else _trap(net, local), partners=compared)
    flat = Eliminator(problem.support(), min(budget, CHEAP_BUDGET), hasty=True)
    sweep, starts = local.updates(), proposals.eliminated(flat)
    return GibbsTables(
        traits, sweep, starts, informed, proposes, symmetry, ordered, jumps, local.findings
    )


@cached_by_request
def _without_findings(request: Request) -> LocalUpdates | None:
    """Updates with the observed noisy nodes summed out, if there are any and nothing can trap."""
    net, evidence, targets, budget = request
    if not (isinstance(net, BayesNet) and net.noisy_nodes):
        return None
    findings = CollapsedProblem(net, Problem.of(net, evidence, targets).propagated())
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
            return proposals.eliminated(eliminator)
    if isinstance(request.net, BayesNet):
        return proposals.likelihood_weighting(request.net, request.evidence, request.targets)
    return None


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
