"""The most probable explanation of one case, or of each row of a table."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, overload

import numpy as np

from jaxsample.core.bits import host_key
from jaxsample.core.checks import require_memory
from jaxsample.core.errors import ArgumentError
from jaxsample.core.imports import pd
from jaxsample.formats.cases import beside
from jaxsample.learning.cases.elimination import CaseEliminator
from jaxsample.learning.cases.outcomes import Outcomes
from jaxsample.learning.cases.table import Cases, CaseTable
from jaxsample.models.energy.base import EnergyModel
from jaxsample.models.evidence import Findings, parse_evidence
from jaxsample.models.network import Network
from jaxsample.networks import arguments
from jaxsample.networks.arguments import MEMORY_BUDGET
from jaxsample.networks.elimination.factorisation import likeliest_state
from jaxsample.networks.explain import explain
from jaxsample.networks.request import Request
from jaxsample.results import frames
from jaxsample.results.estimate import Basis
from jaxsample.results.explanation import Explanation, explanations_frame


@overload
def most_probable(
    key: Any, net: Network | EnergyModel, targets: str | Iterable[str] | None = ..., *,
    evidence: Findings | None = ..., do: Mapping[str, Any] | None = ..., memory_budget: int = ...,
) -> Explanation: ...  # fmt: skip
@overload
def most_probable(
    key: Any, net: Network | EnergyModel, targets: str | Iterable[str] | None = ..., *,
    cases: Cases, do: Mapping[str, Any] | None = ..., memory_budget: int = ...,
) -> pd.DataFrame: ...  # fmt: skip
def most_probable(
    key: Any,
    net: Network | EnergyModel,
    targets: str | Iterable[str] | None = None,
    *,
    evidence: Findings | None = None,
    cases: Cases | None = None,
    do: Mapping[str, Any] | None = None,
    memory_budget: int = MEMORY_BUDGET,
) -> Explanation | pd.DataFrame:
    """The likeliest joint state of all the variables, given the evidence.

    It is exact if max-elimination fits in `memory_budget`. Otherwise it is the best state that
    mini-buckets or annealing find, and `gap` bounds how much better any could be. With `targets`
    the other variables are summed out (the marginal MAP), which is exact or a `TooLargeError`.

    With a table of `cases` in place of `evidence`, the result is a data frame of each row's
    states, `log_weight`, `log_bound` and `status`.

    >>> import jax, jaxsample as js
    >>> best = most_probable(jax.random.key(0), js.load("asia"), evidence={"xray": "yes"})
    >>> best.states["lung"], best.method
    ('yes', 'exact')
    """
    key, request = host_key(key), Request.of(net, evidence, do, memory_budget)
    if targets is not None:
        request = request._replace(targets=tuple(arguments.targets(request.net, targets)))
    if cases is None:
        return explain(key, request, evidence)
    if evidence is not None:
        raise ArgumentError("Give either evidence or cases. Shared findings can be a column.")
    table = CaseTable.of(request.net, cases, unread=do or ())
    return _explain_cases(key, request, table)


def _explain_cases(key: np.ndarray, request: Request, table: CaseTable) -> pd.DataFrame:
    net, _, targets, memory_budget = request
    wanted = list(range(len(net)) if targets is None else targets)
    require_memory(8 * len(table) * len(wanted), "The explanations", "Name fewer targets or rows.")
    codes = np.full((len(table), len(wanted)), -1, frames.code_dtype(net.domain))
    weights, bounds = np.full((2, len(table)), np.nan)
    outcomes = Outcomes(len(table))
    eliminator = CaseEliminator(net, table.variables, wanted, memory_budget, maximise=True)

    def together(rows: np.ndarray) -> None:
        found = eliminator.factorise(table.codes[rows])
        codes[rows] = eliminator.completed(found, likeliest_state)[:, 0, wanted]
        weights[rows] = bounds[rows] = found.log_bound
        outcomes.note_exact(rows, found.log_bound)

    def alone(row: int) -> Basis:
        findings = table.findings(row)
        own = request._replace(evidence=parse_evidence(net.domain, findings))
        best = explain(table.keys(key, row), own, findings)
        codes[row], weights[row], bounds[row] = best.values, best.log_weight, best.log_bound
        return Basis.BOUNDED

    if eliminator.is_worth_sharing:
        eliminator.in_batches(outcomes.pending(), together)
    else:
        outcomes.solve_each(alone)
    codes[outcomes.failed] = -1
    weights[outcomes.impossible] = bounds[outcomes.impossible] = -np.inf
    extra = {"log_weight": weights, "log_bound": bounds, "status": outcomes.status}
    return beside(table.others, explanations_frame(net.domain, wanted, codes, table.index, **extra))
