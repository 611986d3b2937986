"""The local updates of a sweep: of single sites, or of blocks.

A block joins variables that single-site updates cannot move apart: those tied by zeros or
near-zeros.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxsample.models.factors import Stack
from jaxsample.networks.elimination.eliminator import BYTES_TO_DRAW
from jaxsample.networks.gibbs.blankets import Blankets, blanket_updates
from jaxsample.networks.gibbs.noisy import CollapsedProblem
from jaxsample.networks.gibbs.traps import find_trap
from jaxsample.networks.problem import FREE, Problem
from jaxsample.networks.sweep.schedule import Updates

_LARGEST_BLANKET_TABLE = 2**16
_MOST_BLANKET_ENTRIES = 2**24
_STRONGEST_HOLD = 4.0
_ENTRIES_PER_VARIABLE = 64
"""Even the largest models tabulate blankets up to this size, which covers a lattice of spins."""
_STRONG = 2.0
"""The strength of a tie from which its pair is joined: |J| of 1 for two spins."""
_FLOOR = -69.0
"""How far below the least finite log a zero is taken to lie."""


class Ties(NamedTuple):
    pairs: Int[np.ndarray, "tie 2"]
    strengths: Float[np.ndarray, " tie"]
    """The range of the pair's interaction in one table, in nats."""


class LocalUpdates:
    """A problem's Markov-blanket updates, of single sites or of blocks."""

    def __init__(
        self,
        problem: Problem,
        memory_budget: int,
        *,
        blocked: bool,
        findings: CollapsedProblem | None = None,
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
        self.leaders, self.joins_all = np.arange(len(problem.sizes)), False
        """A member that names each variable's block; and whether no strong tie leaves a block."""
        if blocked:
            apart = self._is_cause[self._ties.pairs].any(axis=1)
            joinable = Ties(*(array[~apart] for array in self._ties))
            self.leaders, self.joins_all = _find_blocks(problem, joinable, self.stacks, self._limit)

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
        return _find_ties(self.problem)

    def trap(self) -> list[int]:
        return find_trap(self.stacks, self.leaders)

    def updates(self) -> Updates:
        problem = self.problem
        local = blanket_updates(
            self.stacks, problem.unknown, problem.sizes, self.leaders, self._limit
        )
        return local._replace(
            levels=np.where(problem.depths > 0, local.levels.max() + problem.depths, local.levels),
            tabulated=[*self._without_causes(local.tabulated), *problem.barren],
            terms=self._without_causes(local.terms),
        )

    def _without_causes(self, stacks: Sequence[Stack]) -> list[Stack]:
        kept = (stack.select(~self._is_cause[stack.scopes[:, -1]]) for stack in stacks)
        return [stack for stack in kept if len(stack.ids)]


def _find_blocks(
    problem: Problem, ties: Ties, clamped: Sequence[Stack], limit: int
) -> tuple[np.ndarray, bool]:
    """Join the strongest ties first, while a block and its blanket have at most `limit` states."""
    leaders, strong = np.arange(len(problem.sizes)), ties.strengths >= _STRONG
    pairs = ties.pairs[strong][np.argsort(-ties.strengths[strong], kind="stable")].tolist()
    if not pairs:
        return leaders, True
    tied, sizes = np.unique(ties.pairs[strong]), problem.sizes.tolist()
    near = Blankets([stack.scopes for stack in clamped], tied, leaders)
    reach = {v: set(near.of(v).tolist()) for v in tied.tolist()}  # a block's members and blanket
    members, joins_all = {variable: [variable] for variable in reach}, True
    for pair in pairs:
        first, second = leaders[pair].tolist()
        if first == second:
            continue
        too_many = max(len(reach[first]), len(reach[second])) > limit.bit_length()
        if too_many or math.prod(sizes[v] for v in reach[first] | reach[second]) > limit:
            joins_all = False
            continue
        reach[first] |= reach.pop(second)
        leaders[members[second]] = first
        members[first] += members.pop(second)
    return leaders, joins_all


def _find_ties(problem: Problem) -> Ties:
    """Of free variables. They are judged before clamping, so that the evidence's values cannot
    change the blocks, and with them the compiled kernel."""
    pairs, strengths = [np.empty((0, 2), np.int64)], [np.empty(0)]
    for stack in problem.coupled:
        logs = stack.relative().values
        logs = np.maximum(logs, logs.min(initial=0, where=logs > -np.inf) + _FLOOR)
        for first, second in itertools.combinations(range(len(stack.shape)), 2):
            interaction = logs - logs.mean(axis=1 + first, keepdims=True)
            interaction -= interaction.mean(axis=1 + second, keepdims=True)
            strength = np.ptp(interaction.reshape(len(logs), -1), axis=1).round(6)
            ends = stack.scopes[:, [first, second]]
            free = (problem.fixed[ends] == FREE).all(axis=1)
            pairs.append(ends[free])
            strengths.append(strength[free])
    return Ties(np.concatenate(pairs), np.concatenate(strengths))
