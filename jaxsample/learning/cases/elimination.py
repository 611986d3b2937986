"""Elimination for many cases at once, with the case as one more variable."""

from collections.abc import Iterable, Sequence

import numpy as np

from jaxsample.models.evidence import Evidence
from jaxsample.models.factors import Table, log
from jaxsample.models.network import Network
from jaxsample.networks.elimination import buckets as elimination
from jaxsample.networks.elimination.posterior import BYTES_TO_SOLVE, Eliminator
from jaxsample.networks.problem import FREE, Problem

_ENTRIES_AT_ONCE = 2**21
_MOST_ROWS_AT_ONCE = 4096
_ENTRIES_PER_VARIABLE_PLANNED = 2**13
"""Planning for one variable costs about as much time as eliminating this many entries."""


class CaseEliminator:
    """Buckets for a model in which the given variables may or may not be observed."""

    def __init__(
        self,
        net: Network,
        columns: Sequence[int],
        targets: Sequence[int] | None,
        memory_budget: int,
        evidence: Evidence = Evidence(),  # noqa: B008 - it is immutable
    ) -> None:
        problem = Problem.of(
            net, evidence, None if targets is None else [*targets, *columns]
        ).joined()
        self._base, self._columns = Eliminator(problem, memory_budget, BYTES_TO_SOLVE), columns
        self.fits, self.row_variable, self.kept = self._base.fits, len(net.sizes), problem.kept
        planning = _ENTRIES_PER_VARIABLE_PLANNED * len(net.sizes)
        self.is_worth_sharing = self.fits and self._base.order.num_entries <= planning
        """If not, it is quicker to plan for each row, whose findings make the tables smaller."""
        if not self.fits:
            return
        fixed = self._base.problem.fixed
        self.fixed = {v: int(fixed[v]) for v in np.flatnonzero(fixed != FREE).tolist()}
        self._order = [*self._base.order.variables, *self._base.loose.tolist()]
        entries = self._base.order.num_entries + net.sizes[self._base.loose].sum() + 1
        self.is_small = entries <= _ENTRIES_AT_ONCE <= self._base.most_entries // 16
        at_once = min(_ENTRIES_AT_ONCE, self._base.most_entries) // entries
        self.rows_at_once = int(np.clip(at_once, 1, _MOST_ROWS_AT_ONCE))

    def chain(self, codes: np.ndarray, tables: Iterable[Table] | None = None) -> elimination.Chain:
        """Conditionals and log P(e) for each row of state codes, in which -1 is a blank.

        `tables` stand in for those of the kept variables and of the evidence, whose zeros they
        must share. With `row_variable` in their scopes, each row has a model of its own.
        """
        sizes = np.append(self._base.problem.sizes, len(codes))
        if tables is None:
            logs, start = list(self._base.logs), np.full(len(codes), self._base.log_constant)
        else:
            logs, start = list(map(self._clamped_log, tables)), np.zeros(len(codes))
        # Every variable gets a table over the rows, so that every conditional has that axis.
        cells = dict.fromkeys(self._order, np.full(len(codes), -1))
        for variable, column in (cells | dict(zip(self._columns, codes.T, strict=True))).items():
            allowed = (column < 0) | (column == np.arange(sizes[variable])[:, None])
            likelihood = np.where(allowed, 0, -np.inf)
            if variable in self.fixed:
                start += likelihood[self.fixed[variable]]
            else:
                logs.append(Table((variable, self.row_variable), likelihood))
        layout = elimination.lay_out([table.scope for table in logs], self._order, sizes, np.inf)
        conditionals, log_total = elimination.eliminate(logs, layout, sizes)
        return elimination.Chain(conditionals, log_total + start)

    def marginals(self, chain: elimination.Chain, targets: Iterable[int]) -> np.ndarray:
        """For each row, the probability of each state of each target. This uses up the chain."""
        marginals, sizes = elimination.marginals(chain, self.row_variable), self._base.problem.sizes
        for variable, code in self.fixed.items():
            certain = np.arange(sizes[variable])[:, None] == code
            marginals[variable] = np.tile(certain, len(chain.log_bound)).astype(np.float64)
        nothing = np.empty((0, len(chain.log_bound)))
        return np.concatenate([nothing, *(marginals[target] for target in targets)]).T

    def _clamped_log(self, table: Table) -> Table:
        index = tuple(self.fixed.get(variable, slice(None)) for variable in table.scope)
        return Table(tuple(v for v in table.scope if v not in self.fixed), log(table.values[index]))
