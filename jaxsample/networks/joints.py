"""What an answer turns to for joints and events, which its marginals cannot give."""

import contextlib
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxsample.core.errors import ImpossibleEvidenceError
from jaxsample.models.evidence import Evidence
from jaxsample.models.variables import Variables
from jaxsample.networks.arguments import MOST_STORED_VALUES
from jaxsample.networks.elimination.eliminator import BYTES_TO_SOLVE, Eliminator, exact_joint
from jaxsample.networks.problem import Problem, impossible
from jaxsample.networks.request import Request
from jaxsample.networks.sample import Sampler
from jaxsample.results.answer import Answer
from jaxsample.results.columns import Draws, conditions
from jaxsample.results.estimate import Basis, Estimate, hoeffding_size
from jaxsample.results.posterior import Event, Posterior


def whole_posterior(
    key: np.ndarray, request: Request, tolerance: float, answer: Answer, **options: Any
) -> Posterior:
    """Exact if the answer is. Otherwise draws by its method, with `options` as for `sample`."""
    if answer.basis == Basis.EXACT:
        return ExactPosterior(request)
    count = min(hoeffding_size(tolerance), answer.num_draws, MOST_STORED_VALUES // len(request.net))
    return Sampler(key, request._replace(targets=None), answer.method, **options).draws(count)


class ExactPosterior(Posterior):
    """Each joint or event costs one more elimination."""

    def __init__(self, request: Request) -> None:
        self.net, self.evidence, _, self.memory_budget = request
        self.domain = request.net.domain

    def tabulate(self, variables: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        problem = Problem.of(self.net, self.evidence, variables)
        joint = exact_joint(problem, variables, self.memory_budget).ravel()
        return joint, np.zeros_like(joint)

    def probability(self, event: Event) -> Estimate:
        """Findings cost no table over their variables: P(event, e) / P(e) is two numbers."""
        value = 0.0
        if callable(event):
            variables, holds = truth_table(self, event)
            value = float(self.tabulate(variables)[0][holds].sum())
        else:
            with contextlib.suppress(ImpossibleEvidenceError):
                both = with_event(self.domain, self.evidence, event)
                value = math.exp(self._log_total(both) - self._log_evidence)
        return Estimate(min(value, 1.0), 0.0, (0.0, 1.0))

    @functools.cached_property
    def _log_evidence(self) -> float:
        return self._log_total(self.evidence)

    def _log_total(self, evidence: Evidence) -> float:
        problem = Problem.of(self.net, evidence, ()).joined()
        eliminator = Eliminator(problem, self.memory_budget, BYTES_TO_SOLVE)
        eliminator.require_fit("Raise that, or use the probability of js.sample's draws.")
        return float(eliminator.factorise().log_bound)


def with_event(domain: Variables, evidence: Evidence, event: Any) -> Evidence:
    """The evidence that an event holds too."""
    rows = {variable: np.array(row) for variable, row in evidence.likelihoods}
    for variable, holds in conditions(domain, event).items():
        rows[variable] = rows.get(variable, 1.0) * holds(np.arange(domain.sizes[variable]))
    if not all(row.any() for row in rows.values()):
        raise impossible()
    return Evidence(tuple((v, tuple(rows[v].tolist())) for v in sorted(rows)))


def truth_table(posterior: Posterior, predicate: Any) -> tuple[list[int], np.ndarray]:
    """The variables that a trial shows it to read, and its value at each combination of those."""
    domain = posterior.domain
    trial = Draws(domain, np.zeros((1, len(domain)), domain.dtype))
    trial.holds(predicate, (1,))
    read = posterior.discrete(domain.names[v] for v in sorted(trial.variables_read))
    codes = np.indices(domain.sizes[read].tolist(), domain.dtype).reshape(len(read), -1).T
    return read, Draws(domain, codes, np.array(read)).holds(predicate, codes.shape[:1])
