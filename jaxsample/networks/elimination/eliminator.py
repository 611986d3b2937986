"""Eliminate a problem's variables within a budget: exactly if that fits, else with mini-buckets."""

import copy
import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from jaxsample.core.checks import require_memory
from jaxsample.core.errors import TooLargeError
from jaxsample.models.factors import Stack
from jaxsample.networks.elimination.buckets import eliminate
from jaxsample.networks.elimination.factorisation import Factorisation, likeliest_state
from jaxsample.networks.elimination.ordering import MOST_SEARCHED, Order, find_order
from jaxsample.networks.elimination.partition import BucketPartition, partition
from jaxsample.networks.elimination.tree import BucketTree
from jaxsample.networks.problem import FREE, Problem, impossible
from jaxsample.networks.request import Request, cached_by_request

BYTES_TO_SOLVE = 12
"""For each table entry: itself in float64, and its share of the messages."""

BYTES_TO_DRAW = 24
"""The same, with its thresholds as they are computed, packed and put on the device. An entry of a
split bucket counts twice, since it gives both a mass and a weight."""

CHEAP_ENTRIES = 2**21
"""So many entries are eliminated in less time than a kernel takes to compile."""
CHEAP_BUDGET = CHEAP_ENTRIES * BYTES_TO_DRAW

_TIGHTENING_WORK, _MOST_PASSES = 2**25, 4
_ENTRIES_PER_BUCKET = 2**11  # Python's overhead for a bucket that is split, in entries
_MOST_BARREN_SEARCHED = 3000
"""Beyond this many variables that could be drawn forward, drawing beats a search for an order."""


class Eliminator:
    """A problem's tables with an order for them, ready to be eliminated under any budget.

    A `hasty` one searches for no better order than its budget could use exactly, which is enough
    where a rough proposal will do. The variables that are `maximised` go after those summed.
    """

    def __init__(
        self,
        problem: Problem,
        memory_budget: int,
        bytes_per_entry: int = BYTES_TO_DRAW,
        *,
        hasty: bool = False,
        maximised: Bool[np.ndarray, " variable"] | None = None,
        most_searched: int = MOST_SEARCHED,
    ) -> None:
        self._budget, self._bytes_per_entry = memory_budget, bytes_per_entry
        self.maximised = np.zeros(len(problem.sizes), bool) if maximised is None else maximised
        self.most_entries = most_entries = memory_budget // bytes_per_entry
        count = len(problem.unknown)
        self._most_searched, self._searched = most_searched, count <= most_searched
        cheap = max(CHEAP_ENTRIES, _ENTRIES_PER_BUCKET * count) if self._searched else most_entries
        self._cheap = min(cheap, most_entries)
        self._prepare(problem, worth=self._cheap)
        # Up to here, shapes do not depend on the evidence's values, so new values reuse a kernel.
        if self.order.num_entries > self._cheap:
            narrowed = problem.propagated()
            may_improve = self._searched and not hasty and self.order.num_entries < math.inf
            if may_improve or (narrowed.fixed != problem.fixed).any():
                self._prepare(narrowed, worth=most_entries if hasty else max(most_entries, 2**26))

    def _prepare(self, problem: Problem, worth: int) -> None:
        self.problem, (self.logs, self.log_constant) = problem, problem.clamped()
        self.order: Order = find_order(
            [stack.scopes for stack in self.logs],
            problem.unknown,
            problem.sizes,
            worth=worth,
            sweep=problem.sweep,
            late=self.maximised,
            most_searched=self._most_searched,
        )

    def with_entry_size(self, bytes_per_entry: int) -> "Eliminator":
        """The same order, for a use whose entries take more of the budget."""
        twin = copy.copy(self)
        twin._bytes_per_entry, twin.most_entries = bytes_per_entry, self._budget // bytes_per_entry
        return twin

    @property
    def nbytes(self) -> int:
        return sum(stack.values.nbytes for stack in self.logs)

    @property
    def fits(self) -> bool:
        """Whether exact elimination is within the budget."""
        return self.order.num_entries <= self.most_entries

    @property
    def within_reach(self) -> bool:
        """Whether it fits, or the variables are few enough for mini-buckets to propose draws."""
        return self.fits or self._searched

    def require_fit(self, advice: str = "Raise that, or use method='auto'.") -> None:
        if not self.fits:
            needed = self.order.num_entries * self._bytes_per_entry
            amount = f"{needed:.3g} bytes of tables, more" if needed < math.inf else "larger tables"
            raise TooLargeError(
                f"Exact elimination would need {amount} than the memory_budget of "
                f"{self._budget:,}. {advice}"
            )

    def factorise(self, most_entries: float = math.inf, *, tighten: bool = False) -> Factorisation:
        """The closest conditionals within the budget and `most_entries`, or else the smallest."""
        parts = self._partition(most_entries)
        needed = parts.num_entries * self._bytes_per_entry if parts.exact else _bytes_to_draw(parts)
        require_memory(needed, "Elimination", "Lower memory_budget.")
        work = parts.num_entries + _ENTRIES_PER_BUCKET * (len(parts.order) - 1) + 1
        passes = int(np.clip(_TIGHTENING_WORK // work, 1, _MOST_PASSES)) if tighten else 1
        found = eliminate(self.logs, BucketTree(parts, self.problem.sizes, self.maximised), passes)
        if found.log_bound == -np.inf:
            raise impossible()
        return found._replace(log_bound=found.log_bound + self.log_constant)

    def solve(self, targets: np.ndarray) -> tuple[Float[np.ndarray, " state"], float]:
        """The exact marginals of the targets, end to end, and the log of the total."""
        found, problem = self.factorise(), self.problem
        return found.marginals(targets, problem.sizes, problem.fixed), float(found.log_bound)

    def likeliest(self, most_entries: float = math.inf) -> tuple[np.ndarray, float]:
        """Codes for the maximised variables, among all, and a bound on the log weight of any.

        If no bucket is split, the codes are the best, and the bound is their log weight.
        """
        found, states = self.factorise(most_entries), self.problem.fixed[:, None].copy()
        found.descend(states, likeliest_state)
        return states[:, 0], float(found.log_bound)

    def _partition(self, most_entries: float) -> BucketPartition:
        scopes = [stack.scopes for stack in self.logs]
        within = functools.partial(partition, scopes, self.order.variables, self.problem.sizes)
        if self.fits and self.order.num_entries <= max(most_entries, self._cheap):
            return within()
        budget = max(self._budget, BYTES_TO_DRAW)
        most_entries = min(most_entries, budget // BYTES_TO_DRAW)
        limit = most_entries / (4 if self._searched else len(self.order.variables))
        while True:
            parts = within(limit=limit)
            excess = max(parts.num_entries / most_entries, _bytes_to_draw(parts) / budget)
            if excess <= 1 or limit <= 1:
                return parts
            limit /= max(2, excess / 2)


@cached_by_request
def eliminator_for_marginals(request: Request) -> Eliminator:
    """Exact marginals need the barren variables eliminated too. The order is found once."""
    problem = Problem.of(request.net, request.evidence, request.targets)
    few_barren = np.count_nonzero(problem.depths[problem.kept]) <= _MOST_BARREN_SEARCHED
    most_searched = MOST_SEARCHED if few_barren else _MOST_BARREN_SEARCHED
    return Eliminator(
        problem.joined(), request.memory_budget, BYTES_TO_SOLVE, most_searched=most_searched
    )


@cached_by_request
def eliminator_for_draws(request: Request) -> Eliminator:
    problem = Problem.of(request.net, request.evidence, request.targets)
    if problem.barren:
        return Eliminator(problem, request.memory_budget)
    return eliminator_for_marginals(request).with_entry_size(BYTES_TO_DRAW)


def _bytes_to_draw(parts: BucketPartition) -> float:
    return BYTES_TO_DRAW * (parts.num_entries + parts.num_split)


def exact_joint(problem: Problem, variables: Sequence[int], memory_budget: int) -> np.ndarray:
    """The posterior of some distinct variables, with an axis for each, fixed ones included."""
    shape = tuple(problem.sizes[list(variables)].tolist())
    if math.prod(shape) * BYTES_TO_SOLVE > memory_budget:
        raise TooLargeError(
            f"The joint has {math.prod(shape):,} states, too many for the memory_budget of "
            f"{memory_budget:,}."
        )
    together = Stack(np.zeros(1, np.int64), np.array([variables]), np.zeros((1, *shape)))
    problem = dataclasses.replace(problem, coupled=[*problem.coupled, together]).joined()
    eliminator = Eliminator(problem, memory_budget, BYTES_TO_SOLVE)
    eliminator.require_fit("Raise that, name fewer variables, or use the joint of js.sample.")
    fixed, joint = eliminator.problem.fixed, np.zeros(shape)
    states = tuple(slice(None) if fixed[v] == FREE else fixed[v] for v in variables)
    joint[states] = eliminator.factorise().joint([v for v in variables if fixed[v] == FREE])
    return joint / joint.sum()
