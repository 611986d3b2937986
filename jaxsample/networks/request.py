"""What every convenience is asked: a model after any interventions, its evidence, and a budget."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self, TypeAlias

from jaxsample.core.errors import ArgumentError
from jaxsample.models.bayes import BayesNet
from jaxsample.models.evidence import Evidence, Findings, parse_evidence
from jaxsample.models.network import Network, require_network
from jaxsample.networks.arguments import MEMORY_BUDGET, budget_in_bytes

Interventions: TypeAlias = Mapping[str, Any]
"""A state for each variable or, for a soft intervention, a distribution."""

Targets: TypeAlias = tuple[int, ...] | None
"""The variables of interest, to which a plan is pruned, or None for all."""


class Request(NamedTuple):
    """Checked arguments. Planners take them spread out, as the cache of plans needs."""

    net: Network
    evidence: Evidence
    targets: Targets
    memory_budget: int

    @classmethod
    def of(
        cls,
        net: Any,
        evidence: Findings | None = None,
        do: Interventions | None = None,
        memory_budget: int = MEMORY_BUDGET,
    ) -> Self:
        net = require_network(net)
        if do is not None and isinstance(net, BayesNet):
            net = net.intervene(do)
        elif do:
            raise ArgumentError(
                "do= needs a Bayesian network, whose arcs say what an intervention cuts. In a "
                "Markov network, hold variables in their states with evidence=."
            )
        return cls(net, parse_evidence(net.domain, evidence), None, budget_in_bytes(memory_budget))
