"""What every convenience is asked: a model after any interventions, its evidence, and a budget."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self, TypeAlias

from jaxsample.core.errors import ArgumentError, ImpossibleEvidenceError
from jaxsample.models.bayes import BayesNet
from jaxsample.models.evidence import Evidence, Findings, parse_evidence
from jaxsample.models.network import Network, require_network
from jaxsample.networks.arguments import MEMORY_BUDGET, budget_in_bytes
from jaxsample.runtime.cache import Planner, cached_plan

Interventions: TypeAlias = Mapping[str, Any]
"""A state for each variable or, for a soft intervention, a distribution."""

Targets: TypeAlias = tuple[int, ...] | None
"""The variables of interest, to which a plan is pruned, or None for all."""


class Request(NamedTuple):
    """Checked arguments."""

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
        parsed = evidence_under(net, evidence, do or ())
        return cls(net, parsed, None, budget_in_bytes(memory_budget))


def cached_by_request(planner: Planner) -> Planner:
    """`cached_plan` for `planner(request, *options)`, kept for no longer than the model lives."""
    spread = cached_plan(lambda net, rest, *options: planner(Request(net, *rest), *options))

    @functools.wraps(planner)
    def wrapper(request: Request, *options: Any) -> Any:
        return spread(request.net, request[1:], *options)

    return wrapper  # type: ignore[return-value]


def evidence_under(net: Network, findings: Findings | None, forced: Iterable[str]) -> Evidence:
    """Checked evidence for a network in which interventions have set the `forced` variables."""
    evidence = parse_evidence(net.domain, findings)
    for variable in net.domain.indices(forced):
        code = evidence.observed.get(variable)
        if code is not None and not net.table_by_id(variable).values[code]:
            raise ImpossibleEvidenceError(
                f"The evidence {net.domain.describe([variable], [code])} is impossible after the "
                "intervention on that variable. Leave one of them out."
            )
    return evidence
