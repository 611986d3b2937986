"""Plans for Gibbs sampling: a sweep, a way to start, and any global moves."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import UInt32

from jaxsample.networks.elimination.posterior import BYTES_TO_DRAW
from jaxsample.networks.gibbs.blankets import blanket_updates
from jaxsample.networks.gibbs.blocks import Blocks, Ties, find_blocks, find_ties
from jaxsample.networks.gibbs.symmetries import Relabelling, Symmetry
from jaxsample.networks.gibbs.traps import find_trap
from jaxsample.networks.independent.proposals import Proposal, Recipe
from jaxsample.networks.problem import Problem
from jaxsample.networks.sweep.schedule import Schedule, Updates, build_schedule, slots_by_variable
from jaxsample.runtime.tiling import Tiling

_LARGEST_BLANKET_TABLE = 2**16
_MOST_BLANKET_ENTRIES = 2**24
_ENTRIES_PER_VARIABLE = 64
"""Even the largest models tabulate blankets up to this size, which covers a lattice of spins."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GibbsPlan:
    schedule: Schedule
    flat_starts: Proposal
    """Spread over all states of positive probability, so that chains begin far apart."""
    informed_starts: Proposal | None
    """Near the posterior, so that some chains begin in modes too narrow for the others to find."""
    ordered_sizes: UInt32[ArrayLike, " variable"] | None
    """The states of each free variable, if some chains are to begin with all of them alike."""
    proposal: Proposal | None
    relabelling: Relabelling | None


class LocalUpdates:
    """A problem's Markov-blanket updates, of single sites or of blocks."""

    def __init__(self, problem: Problem, memory_budget: int, *, blocked: bool) -> None:
        self.problem = problem
        self.stacks, _ = problem.clamped()
        count = max(1, len(problem.unknown))
        total = min(
            memory_budget // BYTES_TO_DRAW,
            max(_MOST_BLANKET_ENTRIES, _ENTRIES_PER_VARIABLE * count),
        )
        self._limit = min(_LARGEST_BLANKET_TABLE, total // count)
        singles = Blocks(np.arange(len(problem.sizes)), complete=False)
        self.blocks = (
            find_blocks(problem, self._ties, self.stacks, self._limit) if blocked else singles
        )

    @functools.cached_property
    def ties(self) -> np.ndarray:
        """For each variable, the summed strength of its ties to others."""
        pairs, strengths = self._ties
        return np.bincount(pairs.ravel(), np.repeat(strengths, 2), len(self.problem.sizes))

    @functools.cached_property
    def _ties(self) -> Ties:
        return find_ties(self.problem)

    def trap(self) -> list[int]:
        return find_trap(self.stacks, self.blocks.leaders)

    def updates(self) -> Updates:
        problem = self.problem
        local = blanket_updates(
            self.stacks, problem.unknown, problem.sizes, self.blocks.leaders, self._limit
        )
        return local._replace(
            levels=np.where(problem.depths > 0, local.levels.max() + problem.depths, local.levels),
            tabulated=[*local.tabulated, *problem.barren],
        )


class GibbsRecipe(NamedTuple):
    """A Gibbs plan before it is laid out for a device."""

    updates: Updates
    starts: Recipe
    informed_starts: Recipe | None = None
    proposes: bool = False
    """Whether the informed starts also serve as a global move."""
    symmetry: Symmetry | None = None
    ordered: np.ndarray | None = None
    """The variables that some chains begin with in the same state."""

    @property
    def work(self) -> float:
        """The lookups in one sweep, counted alike on every device."""
        moves = 2 * self.informed_starts.work if self.informed_starts and self.proposes else 0
        return self.updates.work + moves + (self.symmetry.work if self.symmetry else 0)

    def lay_out(self, tiling: Tiling, lanes: int) -> GibbsPlan:
        variables, sizes = self.starts.variables, self.starts.sizes
        schedule = build_schedule(self.updates, variables, sizes, lanes=lanes, tiling=tiling)
        relabelling, ordered = None, None
        if self.symmetry:
            slots = slots_by_variable(schedule, variables)
            relabelling = self.symmetry.lay_out(slots, np.size(schedule.holders), tiling, lanes)
        if self.ordered is not None:
            ordered = (sizes[variables] * np.isin(variables, self.ordered)).astype(np.uint32)
        informed = self.informed_starts.lay_out(tiling, lanes) if self.informed_starts else None
        proposal = informed if self.proposes else None
        flat = self.starts.lay_out(tiling, lanes)
        return GibbsPlan(schedule, flat, informed, ordered, proposal, relabelling)
