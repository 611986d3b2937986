"""Many cases in one call: posteriors or imputed draws for each row of a table.

The row is treated as one more variable, which is never eliminated. One layout of buckets then
serves every row, whichever of its cells are blank, and rows never mix.
"""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxsample.core.bits import Purpose, derive, host_key, random_bits, threefry
from jaxsample.core.categorical import to_thresholds
from jaxsample.core.checks import require_between, require_count, require_memory
from jaxsample.core.errors import (
    BudgetError,
    ImpossibleEvidenceError,
    UnreliableAnswerError,
)
from jaxsample.core.files import PathLike
from jaxsample.formats.cases import beside, cases_from_frame, load_cases, other_columns
from jaxsample.learning.cases.answers import CaseAnswers, Outcome
from jaxsample.learning.cases.elimination import CaseEliminator
from jaxsample.models.evidence import parse_evidence
from jaxsample.models.network import Network, require_network
from jaxsample.networks import arguments
from jaxsample.networks.arguments import MEMORY_BUDGET
from jaxsample.networks.query import query
from jaxsample.networks.sample import sample
from jaxsample.results import frames
from jaxsample.runtime.workers import in_order, progress_bar, spans

if TYPE_CHECKING:
    import pandas as pd


def query_cases(
    key: Any,
    net: Network,
    cases: pd.DataFrame | PathLike,
    targets: str | Iterable[str] | None = None,
    *,
    tolerance: float = 0.01,
    memory_budget: int = MEMORY_BUDGET,
    max_draws: int | None = None,
) -> CaseAnswers:
    """The marginals of `targets`, by default of all variables, given each row's filled cells.

    `cases` is a data frame or a CSV or Parquet file. Rows are solved exactly and together if
    the model's elimination is small, and otherwise one by one, as by `query`, each within
    `max_draws`.
    """
    key, net = host_key(key), require_network(net)
    table = CaseTable(net, cases)
    indices = list(range(len(net))) if targets is None else arguments.targets(net, targets)
    require_between("tolerance", tolerance, 0, 1)
    names, num_states = [net.variables[i] for i in indices], int(net.sizes[indices].sum())
    require_memory(16 * len(table) * num_states, "The answers", "Name fewer targets or rows.")
    values, errors = np.full((2, len(table), num_states), np.nan)
    log_evidence, outcomes = np.full(len(table), np.nan), np.full(len(table), Outcome.OK, object)
    budget = arguments.budget_in_bytes(memory_budget)
    if max_draws is not None:
        require_count("max_draws", max_draws, least=1)
    eliminator = CaseEliminator(net, table.variables, indices, budget)

    def together(rows: slice) -> None:
        found = eliminator.factorise(table.codes[rows])
        values[rows] = eliminator.marginals(found, indices)
        errors[rows], log_evidence[rows] = 0, found.log_bound

    def alone(row: int) -> None:
        answer = query(
            table.keys(key, row), net, names, evidence=table.findings(row), tolerance=tolerance,
            memory_budget=memory_budget, max_draws=max_draws,
        )  # fmt: skip
        values[row], errors[row] = answer.probabilities, answer.stderrs
        log_evidence[row] = np.nan if answer.log_evidence is None else answer.log_evidence

    if eliminator.is_worth_sharing:
        solve_together(len(table), eliminator, together)
    else:
        solve_alone(alone, outcomes)
    outcomes[log_evidence == -np.inf] = Outcome.IMPOSSIBLE
    log_evidence[outcomes == Outcome.IMPOSSIBLE] = -np.inf
    values[outcomes != Outcome.OK] = errors[outcomes != Outcome.OK] = np.nan
    return CaseAnswers(
        net.domain, indices, table.index, values, errors, log_evidence, outcomes, table.others
    )


def impute(
    key: Any,
    net: Network,
    cases: pd.DataFrame | PathLike,
    num_draws: int = 1,
    *,
    memory_budget: int = MEMORY_BUDGET,
    max_draws: int | None = None,
) -> pd.DataFrame:
    """Each row `num_draws` times, with all other variables drawn jointly from its posterior.

    The last column, `status`, is `ok` for a completed row; any other keeps its blanks. A row's
    draws depend on the key, its own cells and its label in the index, and not on the other rows.
    """
    key, net = host_key(key), require_network(net)
    table = CaseTable(net, cases)
    count = require_count("num_draws", num_draws, least=1)
    arguments.require_draws(net, count * len(table), copies=3, least=0)
    codes = np.full((len(table), count, len(net)), -1, frames.code_dtype(net.domain))
    outcomes = np.full(len(table), Outcome.OK, object)
    budget = arguments.budget_in_bytes(memory_budget)
    if max_draws is not None:
        require_count("max_draws", max_draws, least=1)
    eliminator = CaseEliminator(net, table.variables, None, budget)

    def fill(rows: slice, solver: CaseEliminator, cells: np.ndarray) -> None:
        found, draw = solver.factorise(cells), functools.partial(_draw, table.keys(key, rows))
        codes[rows] = solver.completed(found, draw, count)[..., : len(net)]
        outcomes[rows][found.log_bound == -np.inf] = Outcome.IMPOSSIBLE

    def together(rows: slice) -> None:
        fill(rows, eliminator, table.codes[rows])

    def alone(row: int) -> None:
        seen = table.findings(row)
        own = CaseEliminator(net, [], None, budget, parse_evidence(net.domain, seen))
        if own.fits:  # `sample` would draw as exactly, but compile for each pattern of blanks
            fill(slice(row, row + 1), own, np.empty((1, 0)))
        else:
            drawn = sample(
                table.keys(key, row),
                net,
                count,
                evidence=seen,
                memory_budget=budget,
                max_draws=max_draws,
            )
            codes[row] = drawn.values

    if eliminator.is_worth_sharing:
        solve_together(len(table), eliminator, together)
    else:
        solve_alone(alone, outcomes)
    failed = np.flatnonzero(outcomes != Outcome.OK)
    codes[failed] = -1
    codes[failed[:, None], :, table.variables] = table.codes[failed, :, None]
    status = Outcome.column(outcomes.repeat(count))
    columns = np.moveaxis(codes, -1, 0)
    draws = frames.columns_frame(net.domain, columns, table.index.repeat(count), status=status)
    return beside(table.others, draws, count)


class CaseTable:
    """Cases as state codes, with -1 for a blank, and their `others`: columns such as IDs."""

    def __init__(self, net: Network, cases: pd.DataFrame | PathLike) -> None:
        is_path = isinstance(cases, str | os.PathLike)
        frame = load_cases(cases, net) if is_path else cases_from_frame(cases, net)  # type: ignore[arg-type]
        self.others = other_columns(frame, net)
        frame = frame.iloc[:, self.others.shape[1] :]
        self.net, self.index, self.variables = net, frame.index, net.domain.indices(frame.columns)
        self.codes = np.empty(frame.shape, np.int32, order="F")
        for number, (_, column) in enumerate(frame.items()):
            self.codes[:, number] = column.array.codes

    def __len__(self) -> int:
        return len(self.codes)

    def findings(self, row: int) -> dict[str, Any]:
        names, states = self.net.domain.names, self.net.domain.states
        cells = zip(self.variables, self.codes[row].tolist(), strict=True)
        return {names[variable]: states[variable][code] for variable, code in cells if code >= 0}

    def keys(self, key: np.ndarray, rows: int | slice) -> np.ndarray:
        """A raw key for each row, along the last axis. It follows the row's label."""
        high, low, repeats = self._identities[:, rows]
        return np.array(threefry(derive(key, Purpose.CASE, repeats), high, low))

    @functools.cached_property
    def _identities(self) -> np.ndarray:
        """Two words for each row's label, and how many earlier rows have the same one."""
        import pandas as pd

        labels = (str(label).encode(errors="replace") for label in self.index.tolist())
        digests = b"".join(hashlib.blake2b(label, digest_size=8).digest() for label in labels)
        hashes = pd.Series(np.frombuffer(digests, np.uint64))
        repeats = hashes.groupby(hashes, sort=False).cumcount()
        return np.vstack([np.frombuffer(digests, "<u4").reshape(-1, 2).T, repeats]).astype(
            np.uint32
        )


def solve_together(
    num_rows: int, eliminator: CaseEliminator, solve: Callable[[slice], None]
) -> None:
    """Call `solve` for as many rows at a time as suits the eliminator, on all cores if they fit."""

    def solve_span(span: range) -> int:
        solve(slice(span.start, span.stop))
        return len(span)

    run = in_order if eliminator.is_small else map
    with progress_bar("Solving", num_rows, "cases") as bar:
        for done in run(solve_span, spans(0, num_rows, eliminator.rows_at_once)):
            bar.update(done)


def solve_alone(solve: Callable[[int], None], outcomes: np.ndarray) -> None:
    with progress_bar("Solving", len(outcomes), "cases") as bar:
        for row in range(len(outcomes)):
            try:
                solve(row)
            except ImpossibleEvidenceError:
                outcomes[row] = Outcome.IMPOSSIBLE
            except (BudgetError, UnreliableAnswerError):
                outcomes[row] = Outcome.UNRELIABLE
            bar.update()


def _draw(keys: np.ndarray, variables: np.ndarray, conditionals: np.ndarray) -> np.ndarray:
    """Draws by each row's own key, from tables that are used once and so stay on the host."""
    draws = np.arange(conditionals.shape[1] // keys.shape[1], dtype=np.uint32)
    streams = variables.astype(np.uint32)[:, None, None]
    uniform = random_bits((keys[0, :, None], keys[1, :, None]), draws, streams) >> 1
    return (to_thresholds(conditionals) <= uniform.reshape(len(variables), -1, 1)).sum(axis=-1) - 1
