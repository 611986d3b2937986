"""Any network with its evidence, as a factor graph."""

import dataclasses

import numpy as np

from jaxsample.models.bayes import BayesNet
from jaxsample.models.energy.base import EnergyModel
from jaxsample.models.energy.factor_graph import FactorGraph
from jaxsample.models.evidence import Evidence, Findings
from jaxsample.models.factors import Stack, merge_stacks
from jaxsample.models.network import Network, require_network
from jaxsample.networks.problem import FREE, clamp_logs
from jaxsample.networks.request import Interventions, Request

_LARGEST_EXPANSION = 2**12


def to_factor_graph(
    net: Network | EnergyModel, evidence: Findings | None = None, *, do: Interventions | None = None
) -> FactorGraph:
    """A model with the same variables and weights, and none for what contradicts the evidence.

    A network with noisy nodes has their hidden variables as extra ones, after `len(net)`.
    """
    request = Request.of(require_network(net, "A factor graph"), evidence, do)
    return condition(request.net, request.evidence)


def with_small_tables(net: Network) -> Network:
    """With full tables for small noisy nodes, whose hidden variables would only slow the sweeps."""
    if not (isinstance(net, BayesNet) and net.noisy_nodes):
        return net
    nodes = list(net.nodes)
    for variable, noisy in net.noisy_nodes.items():
        if noisy.effects.num_entries <= _LARGEST_EXPANSION:
            nodes[variable] = dataclasses.replace(nodes[variable], table=noisy.effects.expand())
    return BayesNet(nodes)


def condition(net: Network, evidence: Evidence) -> FactorGraph:
    fixed, observed = np.full(len(net.sizes), FREE), evidence.observed
    fixed[list(observed)] = list(observed.values())
    logs = [*net.log_stacks, *map(Stack.log, evidence.stacks)]
    held = [
        stack._replace(values=np.where(stack.values > 0, 0, -np.inf))
        for stack in (stack.select(fixed[stack.scopes[:, 0]] != FREE) for stack in evidence.stacks)
    ]
    sliced, constant = clamp_logs(logs, fixed)
    if constant:  # it goes to the first fixed variable
        first = np.flatnonzero(fixed != FREE)[:1]
        sliced.append(Stack(first, first[None], np.full((1, *net.sizes[first]), constant)))
    stacks = merge_stacks([*sliced, *held])
    hidden = net.sizes[len(net) :].tolist()
    return FactorGraph(
        net.sizes,
        [stack[1:] for stack in stacks],
        names=[*net.variables, *(f"<hidden {number}>" for number in range(len(hidden)))],
        states=[*net.domain.states, *map(range, hidden)],
    )
