"""Plans for Gibbs sampling: a sweep, a way to start, and any global moves."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Int, Int32

from jaxsample.models.factors import Stack
from jaxsample.networks.elimination.eliminator import BYTES_TO_DRAW
from jaxsample.networks.gibbs.blankets import blanket_updates
from jaxsample.networks.gibbs.blocks import Blocks, Ties, find_blocks, find_ties
from jaxsample.networks.gibbs.jumps import Jumps, JumpTables
from jaxsample.networks.gibbs.noisy import CauseUpdates, Collapsed
from jaxsample.networks.gibbs.symmetries import Relabelling, Symmetry
from jaxsample.networks.gibbs.traps import find_trap
from jaxsample.networks.independent.proposals import Proposal, ProposalTables
from jaxsample.networks.problem import Problem
from jaxsample.networks.sweep.schedule import Schedule, Updates, build_schedule, slots_by_variable
from jaxsample.runtime.tiling import Tiling

_LARGEST_BLANKET_TABLE = 2**16
_MOST_BLANKET_ENTRIES = 2**24
_STRONGEST_HOLD = 4.0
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
    ordered_starts: Int32[ArrayLike, "start variable"] | None
    """States that some chains begin with, where they are not `UNSET`."""
    proposal: Proposal | None
    relabelling: Relabelling | None
    jumps: Jumps | None
    causes: CauseUpdates | None
    """Of observed noisy nodes. `schedule` leaves them alone, and those nodes' hidden variables."""


class LocalUpdates:
    """A problem's Markov-blanket updates, of single sites or of blocks."""

    def __init__(
        self,
        problem: Problem,
        memory_budget: int,
        *,
        blocked: bool,
        findings: Collapsed | None = None,
    ) -> None:
        self.problem, self.findings = problem, findings
        self._is_cause = np.isin(np.arange(len(problem.sizes)), findings.causes if findings else [])
        self.stacks, _ = problem.clamped()
        count = max(1, len(problem.unknown))
        total = min(
            memory_budget // BYTES_TO_DRAW,
            max(_MOST_BLANKET_ENTRIES, _ENTRIES_PER_VARIABLE * count),
        )
        self._limit = min(_LARGEST_BLANKET_TABLE, total // count)
        self.blocks = Blocks(np.arange(len(problem.sizes)), complete=False)
        if blocked:
            apart = self._is_cause[self._ties.pairs].any(axis=1)
            joinable = Ties(*(array[~apart] for array in self._ties))
            self.blocks = find_blocks(problem, joinable, self.stacks, self._limit)

    @functools.cached_property
    def ties(self) -> np.ndarray:
        """For each variable, the summed strength of its ties to others."""
        pairs, strengths = self._ties
        return np.bincount(pairs.ravel(), np.repeat(strengths, 2), len(self.problem.sizes))

    @functools.cached_property
    def holds(self) -> np.ndarray:
        """The same, where no one tie counts for much: blocks can undo a few, but not many."""
        pairs, strengths = self._ties
        capped = np.repeat(np.minimum(strengths, _STRONGEST_HOLD), 2)
        links = self.findings.num_links if self.findings else 0
        return links + np.bincount(pairs.ravel(), capped, len(self.problem.sizes))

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
            tabulated=[*self._without_causes(local.tabulated), *problem.barren],
            terms=self._without_causes(local.terms),
        )

    def _without_causes(self, stacks: Sequence[Stack]) -> list[Stack]:
        kept = (stack.select(~self._is_cause[stack.scopes[:, -1]]) for stack in stacks)
        return [stack for stack in kept if len(stack.ids)]


class GibbsTables(NamedTuple):
    """A Gibbs plan before it is laid out for a device."""

    updates: Updates
    starts: ProposalTables
    informed_starts: ProposalTables | None = None
    proposes: bool = False
    """Whether the informed starts also serve as a global move."""
    symmetry: Symmetry | None = None
    ordered: Int[np.ndarray, "start variable"] | None = None
    jumps: JumpTables | None = None
    findings: Collapsed | None = None

    @property
    def work(self) -> float:
        """The lookups in one sweep, counted alike on every device."""
        moves = 2 * self.informed_starts.work if self.informed_starts and self.proposes else 0
        others = self.symmetry, self.jumps, self.findings
        return self.updates.work + moves + sum(other.work for other in others if other)

    def lay_out(self, tiling: Tiling, lanes: int) -> GibbsPlan:
        variables, sizes = self.starts.variables, self.starts.sizes
        schedule = build_schedule(self.updates, variables, sizes, lanes=lanes, tiling=tiling)
        relabelling = None
        if self.symmetry:
            slots = slots_by_variable(schedule, variables)
            relabelling = self.symmetry.lay_out(slots, np.size(schedule.holders), tiling, lanes)
        ordered = None if self.ordered is None else self.ordered[:, variables]
        informed = self.informed_starts.lay_out(tiling, lanes) if self.informed_starts else None
        proposal = informed if self.proposes else None
        flat = self.starts.lay_out(tiling, lanes)
        jumps = self.jumps.lay_out(variables, tiling, lanes) if self.jumps else None
        causes = self.findings.lay_out(tiling, lanes) if self.findings else None
        return GibbsPlan(schedule, flat, informed, ordered, proposal, relabelling, jumps, causes)
