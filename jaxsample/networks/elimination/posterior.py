"""Eliminate a problem's variables within a budget: exactly if that fits, else with mini-buckets."""

import functools
import math

import numpy as np

from jaxsample.core.checks import require_memory
from jaxsample.core.errors import TooLargeError
from jaxsample.networks.elimination import buckets as elimination
from jaxsample.networks.elimination.ordering import Order, find_order
from jaxsample.networks.problem import FREE, Problem, impossible

BYTES_TO_SOLVE = 12
"""For each table entry: itself in float64, and its share of the messages."""

BYTES_TO_DRAW = 24
"""The same, with its thresholds or costs on the host and on the device."""

CHEAP_ENTRIES = 2**21
"""So many entries are eliminated in less time than a kernel takes to compile."""
CHEAP_BUDGET = CHEAP_ENTRIES * BYTES_TO_DRAW

MOST_VARIABLES = 50_000
"""Elimination visits each variable in Python, so larger problems are left to the samplers."""

_TIGHTENING_WORK, _MOST_PASSES = 2**25, 4
_ENTRIES_PER_BUCKET = 2**11  # Python's overhead for a bucket, in entries


class Eliminator:
    """A problem's tables with an order for them, ready to be eliminated under any budget.

    A `hasty` one searches for no better order than its budget could use exactly, which is enough
    where a rough chain will do.
    """

    def __init__(
        self,
        problem: Problem,
        memory_budget: int,
        bytes_per_entry: int = BYTES_TO_DRAW,
        *,
        hasty: bool = False,
    ) -> None:
        self._budget, self._bytes_per_entry = memory_budget, bytes_per_entry
        self.most_entries = most_entries = memory_budget // bytes_per_entry
        self._prepare(problem, worth=min(most_entries, CHEAP_ENTRIES))
        # Up to here, shapes do not depend on the evidence's values, so new values reuse a kernel.
        if self.order.num_entries > min(most_entries, CHEAP_ENTRIES):
            narrowed = problem.propagated()
            if not hasty or (narrowed.fixed != problem.fixed).any():
                self._prepare(narrowed, worth=most_entries if hasty else max(most_entries, 2**26))

    def _prepare(self, problem: Problem, worth: int) -> None:
        stacks, self.log_constant = problem.clamped()
        self.problem = problem
        self.logs = [table for stack in stacks for table in stack.tables()]
        self.loose = np.setdiff1d(problem.unknown, [v for t in self.logs for v in t.scope])
        scopes = [table.scope for table in self.logs]
        self.order: Order = find_order(scopes, problem.sizes, worth=worth, sweep=problem.sweep)

    @property
    def fits(self) -> bool:
        """Whether exact elimination is within the budget."""
        return self.order.num_entries <= self.most_entries

    def require_fit(self) -> None:
        if not self.fits:
            needed = self.order.num_entries * self._bytes_per_entry
            amount = f"{needed:.3g} bytes of tables" if needed < math.inf else "astronomical tables"
            raise TooLargeError(
                f"Exact elimination would need {amount}, more than the memory_budget of "
                f"{self._budget:,}. Raise that, or use method='auto'."
            )

    def chain(self, most_entries: float = math.inf, *, tighten: bool = False) -> elimination.Chain:
        """The closest chain within the budget and `most_entries`, or else the smallest."""
        most_entries = min(most_entries, self.most_entries)
        scopes, sizes = [table.scope for table in self.logs], self.problem.sizes
        lay_out = functools.partial(elimination.lay_out, scopes, self.order.variables, sizes)
        limit = math.inf if self.order.num_entries <= most_entries else most_entries / 4
        while (layout := lay_out(limit)).num_entries > most_entries and limit > 1:
            limit /= max(2, math.sqrt(layout.num_entries / most_entries))
        require_memory(
            layout.num_entries * self._bytes_per_entry, "Elimination", "Lower memory_budget."
        )
        work = layout.num_entries + _ENTRIES_PER_BUCKET * len(layout.buckets) + 1
        passes = int(np.clip(_TIGHTENING_WORK // work, 1, _MOST_PASSES)) if tighten else 1
        conditionals, log_bound = elimination.eliminate(self.logs, layout, sizes, passes)
        if log_bound == -np.inf:
            raise impossible()
        log_bound += self.log_constant + np.log(sizes[self.loose]).sum()
        return elimination.Chain(conditionals, log_bound)

    def solve(self) -> tuple[dict[int, np.ndarray], float]:
        """The exact marginal of each variable that is not barren, and the log of the total."""
        chain, (sizes, fixed) = self.chain(), (self.problem.sizes, self.problem.fixed)
        marginals = elimination.marginals(chain)
        marginals |= {v: np.full(sizes[v], 1 / sizes[v]) for v in self.loose.tolist()}
        for variable in np.flatnonzero(fixed != FREE).tolist():
            marginals[variable] = (np.arange(sizes[variable]) == fixed[variable]).astype(float)
        return marginals, float(chain.log_bound)
