"""Posterior marginals for each row of a table."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxsample.core.bits import host_key
from jaxsample.core.checks import require_between, require_memory
from jaxsample.learning.cases.answers import CaseAnswers
from jaxsample.learning.cases.compiled import solve_compiled
from jaxsample.learning.cases.elimination import plan_cases
from jaxsample.learning.cases.outcomes import Outcomes
from jaxsample.learning.cases.table import Cases, CaseTable
from jaxsample.models.network import Network
from jaxsample.networks import arguments
from jaxsample.networks.arguments import MEMORY_BUDGET
from jaxsample.networks.query import query
from jaxsample.networks.request import Interventions
from jaxsample.results.estimate import Basis


def query_cases(
    key: Any,
    net: Network,
    cases: Cases,
    targets: str | Iterable[str] | None = None,
    *,
    do: Interventions | None = None,
    tolerance: float = 0.01,
    memory_budget: int = MEMORY_BUDGET,
    max_draws: int | None = None,
) -> CaseAnswers:
    """The marginals of `targets`, by default of all variables, given each row's filled cells.

    `cases` is a data frame or a CSV or Parquet file. An intervention replaces what the table
    records for its variable. Rows are solved exactly and together if the model's elimination is
    small, and otherwise one by one, as by `query`, each within `max_draws`.
    """
    key, table = host_key(key), CaseTable.of(net, cases, do)
    net, budget = table.net, arguments.budget_in_bytes(memory_budget)
    indices = tuple(range(len(net)) if targets is None else arguments.targets(net, targets))
    require_between("tolerance", tolerance, 0, 1)
    arguments.draw_budget(max_draws, 1)
    shape = len(table), int(net.sizes[list(indices)].sum())
    require_memory(16 * shape[0] * shape[1], "The answers", "Name fewer targets or rows.")
    values, errors, log_evidence = np.empty(shape), np.zeros(shape), np.full(len(table), np.nan)
    eliminator = plan_cases(net, table.variables, indices, budget)
    outcomes = Outcomes(len(table), may_sample=not eliminator.fits)

    def store(rows: np.ndarray, logs: np.ndarray, marginals: np.ndarray) -> None:
        values[rows], log_evidence[rows] = marginals, logs
        outcomes.note_exact(rows, logs)

    def together(rows: np.ndarray) -> None:
        found = eliminator.factorise(table.codes[rows])
        store(rows, found.log_bound, eliminator.marginals(found, indices))

    def alone(row: int) -> Basis:
        answer = query(
            table.keys(key, row), net, [net.variables[i] for i in indices],
            evidence=table.findings(row), tolerance=tolerance, memory_budget=budget,
            max_draws=max_draws,
        )  # fmt: skip
        values[row], errors[row] = answer.probabilities, answer.stderrs
        log_evidence[row] = answer.log_evidence
        return answer.basis

    for solved in solve_compiled(key, table, indices, budget):
        store(solved.rows, solved.log_evidence, solved.marginals)
    if eliminator.is_worth_sharing:
        eliminator.in_batches(outcomes.pending(), together)
    else:
        outcomes.solve_each(alone)
    log_evidence[outcomes.impossible] = -np.inf
    values[outcomes.failed] = errors[outcomes.failed] = np.nan
    return CaseAnswers(
        net.domain, indices, table.index, values, errors, log_evidence, outcomes, table.others
    )
