"""The most probable explanation of each row of a table."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from jaxsample.core.checks import require_memory
from jaxsample.formats.cases import beside
from jaxsample.learning.cases.elimination import CaseEliminator
from jaxsample.learning.cases.outcomes import Outcomes
from jaxsample.learning.cases.table import Cases, CaseTable
from jaxsample.models.evidence import parse_evidence
from jaxsample.networks.elimination.factorisation import Factorisation, likeliest_state
from jaxsample.networks.explain import explain
from jaxsample.networks.request import Request
from jaxsample.results import frames
from jaxsample.results.estimate import Basis


def explain_cases(
    key: np.ndarray, request: Request, cases: Cases, unread: Iterable[str]
) -> pd.DataFrame:
    net, table = request.net, CaseTable.of(request.net, cases, unread=unread)
    wanted = list(request.targets or range(len(net)))
    require_memory(8 * len(table) * len(wanted), "The explanations", "Name fewer targets or rows.")
    codes = np.full((len(table), len(wanted)), -1, frames.code_dtype(net.domain))
    outcomes = Outcomes(len(table))
    weights, bounds = np.full(len(table), np.nan), outcomes.log_totals
    shared = request._replace(targets=tuple(wanted))
    eliminator = CaseEliminator(shared, table.variables, maximise=True)

    def together(rows: np.ndarray, found: Factorisation) -> None:
        codes[rows] = eliminator.completed(found, likeliest_state)[:, 0, wanted]
        weights[rows] = found.log_bound

    def alone(row: int) -> Basis:
        findings = table.findings(row)
        own = request._replace(evidence=parse_evidence(net.domain, findings))
        best = explain(table.keys(key, row), own, findings)
        codes[row], weights[row], bounds[row] = best.values, best.log_weight, best.log_bound
        return Basis.BOUNDED

    outcomes.solve_pending(eliminator, table.codes, together, alone)
    codes[outcomes.failed] = -1
    weights[bounds == -np.inf] = -np.inf
    extra = {"log_weight": weights, "log_bound": bounds, "status": outcomes.status}
    found = frames.columns_frame(net.domain.select(wanted), codes.T, table.index, **extra)
    return beside(table.others, found)
