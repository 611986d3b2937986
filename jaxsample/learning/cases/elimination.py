"""Elimination for many cases at once, on the host and in logs.

The row is treated as one more variable, which is never eliminated. One layout of buckets then
serves every row, whichever of its cells are blank, and rows never mix.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from jaxtyping import Int

from jaxsample.models.factors import Stack, Table, rows_by_pattern, stack_tables
from jaxsample.networks.elimination.buckets import eliminate
from jaxsample.networks.elimination.eliminator import BYTES_TO_SOLVE, Eliminator
from jaxsample.networks.elimination.factorisation import Chooser, Factorisation
from jaxsample.networks.elimination.partition import partition
from jaxsample.networks.elimination.tree import BucketTree
from jaxsample.networks.problem import FREE, Problem, clamp
from jaxsample.networks.request import Request, cached_by_request
from jaxsample.runtime.workers import in_threads, progress_bar, spans

_ENTRIES_AT_ONCE = 2**21
_MOST_ROWS_AT_ONCE = 4096
_ENTRIES_PER_VARIABLE_PLANNED = 2**13
"""Planning for one variable costs about as much time as eliminating this many entries."""


class CaseEliminator:
    """Buckets for a model in which the given variables may or may not be observed.

    With `maximise`, the targets are maximised over, after the other variables are summed out.
    """

    def __init__(self, request: Request, columns: Sequence[int], *, maximise: bool = False) -> None:
        net, evidence, targets, memory_budget = request
        wanted = None if targets is None else [*targets, *columns]
        problem = Problem.of(net, evidence, wanted).joined()
        maximised = np.isin(np.arange(len(net.sizes)), targets or []) & maximise
        self.base = Eliminator(problem, memory_budget, BYTES_TO_SOLVE, maximised=maximised)
        self._columns = np.array(columns, np.int64)
        self.fits, self.row_variable, self.kept = self.base.fits, len(net.sizes), problem.kept
        planning = _ENTRIES_PER_VARIABLE_PLANNED * len(net.sizes)
        self.num_entries = self.base.order.num_entries
        self.is_worth_sharing = self.fits and self.num_entries <= planning
        """If not, it is quicker to plan for each row, whose findings make the tables smaller."""
        self.work = min(self.num_entries, planning)
        """For one row, by the quicker of those ways."""
        if not self.fits:
            return
        self._fixed = np.append(self.base.problem.fixed, FREE)
        entries = self.num_entries + 1
        self._is_small = entries <= _ENTRIES_AT_ONCE <= self.base.most_entries // 16
        at_once = min(_ENTRIES_AT_ONCE, self.base.most_entries) // entries
        self._rows_at_once = int(np.clip(at_once, 1, _MOST_ROWS_AT_ONCE))

    def in_batches(self, rows: np.ndarray, solve: Callable[[np.ndarray], None]) -> None:
        """Call `solve` for as many of the rows at a time as suits, on all cores if they fit."""

        def solve_span(span: range) -> int:
            solve(rows[span.start : span.stop])
            return len(span)

        run = in_threads if self._is_small else map
        with progress_bar("Solving", len(rows), "cases") as bar:
            for done in run(solve_span, spans(0, len(rows), self._rows_at_once)):
                bar.update(done)

    def factorise(self, codes: np.ndarray, tables: Iterable[Table] | None = None) -> Factorisation:
        """Conditionals and log P(e) for each row of state codes, in which -1 is a blank.

        `tables` stand in for those of the kept variables and of the evidence, whose zeros they
        must share. With `row_variable` in their scopes, each row has a model of its own.
        """
        base, sizes = self.base, np.append(self.base.problem.sizes, len(codes))
        logs, constant = base.logs, base.log_constant
        if tables is not None:
            logs, constant = [s.log() for s in clamp(stack_tables(tables), self._fixed)], 0.0
        start = Table((self.row_variable,), np.full(len(codes), constant))
        logs = [*logs, *stack_tables([start]), *clamp(self._findings(codes, sizes), self._fixed)]
        parts = partition([stack.scopes for stack in logs], base.order.variables, sizes)
        return eliminate(logs, BucketTree(parts, sizes, np.append(base.maximised, False)))

    def marginals(self, found: Factorisation, targets: Sequence[int]) -> np.ndarray:
        """For each row, the probability of each state of each target. This uses up the tables."""
        problem = self.base.problem
        return found.marginals(np.array(targets, np.int64), problem.sizes, problem.fixed).T

    def completed(
        self, found: Factorisation, choose: Chooser, count: int = 1
    ) -> Int[np.ndarray, "row count variable"]:
        """`count` joint states for each row. The lanes of `choose` are the rows, each so often."""
        rows = np.arange(len(found.log_bound)).repeat(count)
        states = self._fixed[:, None].astype(np.int32).repeat(len(rows), axis=1)
        states[self.row_variable] = rows
        found.descend(states, choose)
        return states[:-1].T.reshape(-1, count, self.row_variable)

    def _findings(self, codes: np.ndarray, sizes: np.ndarray) -> Iterator[Stack]:
        """Logs over each variable and the rows, blank or not, so that all tables have that axis."""
        variables = np.union1d(self.base.order.variables, self._columns)
        cells = np.full((len(variables), 1, len(codes)), -1, np.int32)
        cells[np.searchsorted(variables, self._columns), 0] = codes.T
        for (size,), mine in rows_by_pattern(sizes[variables, None]):
            allowed = (cells[mine] < 0) | (cells[mine] == np.arange(size)[:, None])
            scopes = np.column_stack([variables[mine], np.full(len(mine), self.row_variable)])
            yield Stack(mine, scopes, np.where(allowed, 0, -np.inf))


@cached_by_request
def plan_cases(request: Request, columns: Sequence[int]) -> CaseEliminator:
    """The same plan for each piece of a long table."""
    return CaseEliminator(request, columns)
