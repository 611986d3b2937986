"""Complete each row of a table with draws from its posterior."""

import functools
from typing import Any

import numpy as np
import pandas as pd

from jaxsample.core.bits import host_key, random_bits
from jaxsample.core.categorical import draw_on_host, to_thresholds
from jaxsample.core.checks import require_count
from jaxsample.formats.cases import beside
from jaxsample.learning.cases.circuit.running import solve_by_circuit
from jaxsample.learning.cases.elimination import CaseEliminator, plan_cases
from jaxsample.learning.cases.outcomes import Outcomes
from jaxsample.learning.cases.table import Cases, CaseTable
from jaxsample.models.network import Network
from jaxsample.networks import arguments
from jaxsample.networks.arguments import MEMORY_BUDGET
from jaxsample.networks.elimination.factorisation import Factorisation
from jaxsample.networks.problem import impossible
from jaxsample.networks.request import Interventions, Request
from jaxsample.networks.sample import sample
from jaxsample.results import frames
from jaxsample.results.estimate import Basis


def impute(
    key: Any,
    net: Network,
    cases: Cases,
    num_draws: int = 1,
    *,
    do: Interventions | None = None,
    memory_budget: int = MEMORY_BUDGET,
    max_draws: int | None = None,
) -> pd.DataFrame:
    """Each row `num_draws` times, with all other variables drawn jointly from its posterior.

    The last column, `status`, is `ok` for a completed row; any other keeps its blanks. A row's
    draws depend on the key, its own cells and its label in the index, and not on the other rows.
    An intervention replaces what the table records for its variable.
    """
    key, table = host_key(key), CaseTable.of(net, cases, do)
    net, request = table.net, Request.of(table.net, memory_budget=memory_budget)
    count = require_count("num_draws", num_draws, least=1)
    arguments.require_draws(net, count * len(table), copies=3, least=0)
    arguments.draw_budget(max_draws, 1)
    codes = np.empty((len(table), count, len(net)), frames.code_dtype(net.domain))
    eliminator = plan_cases(request, table.variables)
    outcomes = Outcomes(len(table), may_sample=not eliminator.fits)

    def fill(rows: np.ndarray, found: Factorisation, solver: CaseEliminator = eliminator) -> None:
        draw = functools.partial(_draw, table.keys(key, rows))
        codes[rows] = solver.completed(found, draw, count)[..., : len(net)]

    def alone(row: int) -> Basis:
        seen = table.findings(row)
        own = CaseEliminator(Request.of(net, seen, memory_budget=memory_budget), columns=())
        if own.fits:  # `sample` would draw as exactly, but compile for each pattern of blanks
            found = own.factorise(np.empty((1, 0)))
            if found.log_bound == -np.inf:
                raise impossible()
            fill(np.array([row]), found, own)
            return Basis.EXACT
        drawn = sample(
            table.keys(key, row), net, count, evidence=seen, memory_budget=memory_budget,
            max_draws=max_draws,
        )  # fmt: skip
        codes[row] = drawn.values
        return drawn.basis

    # The circuit keeps to the shared order of elimination, so it draws what `fill` would.
    if eliminator.is_worth_sharing:
        for rows, log_evidence, states in solve_by_circuit(key, request, table, count):
            codes[rows] = states[..., : len(net)]
            outcomes.note_exact(rows, log_evidence)
    outcomes.solve_pending(eliminator, table.codes, fill, alone)
    failed = np.flatnonzero(outcomes.failed)
    codes[failed] = -1
    codes[failed[:, None], :, list(table.variables)] = table.codes[failed, :, None]
    columns, index = np.moveaxis(codes, -1, 0), table.index.repeat(count)
    draws = frames.columns_frame(net.domain, columns, index, **outcomes.columns(count))
    return beside(table.others, draws, count)


def _draw(keys: np.ndarray, variables: np.ndarray, conditionals: np.ndarray) -> np.ndarray:
    """Draws by each row's own key, from tables that are used once and so stay on the host."""
    draws = np.arange(conditionals.shape[1] // keys.shape[1], dtype=np.uint32)
    streams = variables.astype(np.uint32)[:, None, None]
    bits = random_bits((keys[0, :, None], keys[1, :, None]), draws, streams)
    return draw_on_host(bits.reshape(len(variables), -1), to_thresholds(conditionals))
