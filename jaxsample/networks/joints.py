"""What an answer turns to for joints and events, which its marginals cannot give."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxsample.core.errors import ImpossibleEvidenceError
from jaxsample.models.evidence import Evidence
from jaxsample.models.network import Network
from jaxsample.models.variables import Variables
from jaxsample.networks.elimination.eliminator import BYTES_TO_SOLVE, Eliminator, exact_joint
from jaxsample.networks.problem import Problem
from jaxsample.networks.sample import sample
from jaxsample.results.answer import Answer
from jaxsample.results.columns import Draws, conditions
from jaxsample.results.estimate import Basis, Estimate, hoeffding_size
from jaxsample.results.posterior import Event, Posterior

_MOST_STORED_VALUES = 2**30


def whole_posterior(
    key: Any,
    net: Network,
    evidence: Evidence,
    answer: Answer,
    *,
    tolerance: float,
    memory_budget: int,
    **options: Any,
) -> Posterior:
    """Exact if the answer is. Otherwise draws by its method, with `options` as for `sample`."""
    if answer.basis == Basis.EXACT:
        return ExactPosterior(net.domain, net, evidence, memory_budget)
    count = min(hoeffding_size(tolerance), answer.num_draws, _MOST_STORED_VALUES // len(net))
    names, states = net.variables, net.domain.states
    findings = {names[v]: dict(zip(states[v], row, strict=True)) for v, row in evidence.likelihoods}
    options |= {"evidence": findings, "method": answer.method, "memory_budget": memory_budget}
    return sample(key, net, count, **options)


@dataclass(frozen=True, eq=False)
class ExactPosterior(Posterior):
    """Each joint or event costs one more elimination."""

    domain: Variables
    net: Network
    evidence: Evidence
    memory_budget: int

    def tabulate(self, variables: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        problem = Problem.of(self.net, self.evidence, variables)
        joint = exact_joint(problem, variables, self.memory_budget).ravel()
        return joint, np.zeros_like(joint)

    def probability(self, event: Event) -> Estimate:
        value = self._of_predicate(event) if callable(event) else self._of_findings(event)
        return Estimate(min(value, 1.0), 0.0, (0.0, 1.0))

    def _of_findings(self, event: Any) -> float:
        """P(event, e) / P(e), which needs no table over the event's variables, however many."""
        rows = {variable: np.array(row) for variable, row in self.evidence.likelihoods}
        for variable, holds in conditions(self.domain, event).items():
            rows[variable] = rows.get(variable, 1.0) * holds(np.arange(self.domain.sizes[variable]))
        if not all(row.any() for row in rows.values()):
            return 0.0
        both = Evidence(tuple((v, tuple(rows[v].tolist())) for v in sorted(rows)))
        try:
            return math.exp(self._log_total(both) - self._log_evidence)
        except ImpossibleEvidenceError:
            return 0.0

    def _of_predicate(self, predicate: Any) -> float:
        """A trial shows which variables it reads. Then it is given every combination of those."""
        trial = Draws(self.domain, np.zeros((1, len(self.domain)), self.domain.dtype))
        trial.holds(predicate, (1,))
        read = self.discrete(self.domain.names[v] for v in sorted(trial.variables_read))
        joint, _ = self.tabulate(read)
        codes = np.indices(self.domain.sizes[read].tolist(), self.domain.dtype)
        combinations = Draws(self.domain, codes.reshape(len(read), -1).T, np.array(read))
        return float(joint[combinations.holds(predicate, joint.shape)].sum())

    @functools.cached_property
    def _log_evidence(self) -> float:
        return self._log_total(self.evidence)

    def _log_total(self, evidence: Evidence) -> float:
        problem = Problem.of(self.net, evidence, ()).joined()
        eliminator = Eliminator(problem, self.memory_budget, BYTES_TO_SOLVE)
        eliminator.require_fit("Raise that, or use the probability of js.sample's draws.")
        return float(eliminator.factorise().log_bound)
