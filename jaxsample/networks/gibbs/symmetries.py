"""Plans for the moves that relabel states: of all variables at once, or of one cluster of them.

Both leave alone the tables that depend only on the differences between states, as those of Ising
and Potts models do, and put the change in the other tables to a Metropolis test.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Bool, Int32, UInt32

from jaxsample.core.bits import host_uniforms
from jaxsample.core.categorical import RANGE
from jaxsample.models.factors import Stack, merge_stacks
from jaxsample.networks.problem import Problem
from jaxsample.networks.sweep.lookups import Lookups, pack_weights, rank_among_equals
from jaxsample.runtime.tiling import Tiling

SHIFT_EVERY = 4
_MOST_PADDING = 8
"""Every variable lists as many neighbours as the best connected has, so hubs rule out clusters."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Bonds:
    """The symmetric tables of pairs, along which a cluster grows. The last one is a dummy."""

    ends: Int32[ArrayLike, "2 bond"]
    breaks: UInt32[ArrayLike, " bond_old_new"]
    """In units of 2^-31: min(1, weight of a new difference of states / weight of the old)."""
    by_slot: Int32[ArrayLike, "turn slot"]
    neighbours: Int32[ArrayLike, "turn slot"]
    roots: Int32[ArrayLike, " root"]
    every: UInt32[ArrayLike, ""]
    most_rounds: Int32[ArrayLike, ""]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Relabelling:
    free: Bool[ArrayLike, " slot"]
    num_states: Int32[ArrayLike, ""]
    asymmetric: Lookups | None
    """The tables that a relabelling can change."""
    bonds: Bonds | None


def can_relabel(problem: Problem) -> bool:
    """Whether the free variables all have the same states to shift through, and no barren child."""
    return not problem.barren and len(np.unique(problem.sizes[problem.unknown])) == 1


class Symmetry:
    """A problem's clamped tables, sorted by whether shifting all their states changes them."""

    def __init__(self, problem: Problem, clamped: Sequence[Stack]) -> None:
        self._unknown, self._num_states = problem.unknown, int(problem.sizes[problem.unknown[0]])
        logs, symmetric = [], []
        for stack in clamped:
            axes = tuple(range(1, stack.values.ndim))
            changes = (np.roll(stack.values, 1, axes) != stack.values).any(axis=axes)
            logs.append(stack.select(changes).relative())
            symmetric += [stack.select(~changes)] if len(axes) > 1 else []
        self._asymmetric, self._pairs = merge_stacks(logs), _bonded(merge_stacks(symmetric))
        # A cluster takes about as many rounds to grow as a lattice is wide.
        self._width = math.isqrt(len(self._unknown))
        self._every = max(2 * SHIFT_EVERY, self._width // 2)

    @property
    def work(self) -> float:
        """The lookups for each sweep, roughly."""
        tests = sum(len(stack.ids) for stack in self._asymmetric) * 2 / SHIFT_EVERY
        return tests + (len(self._pairs.ids) if self._pairs else 0) * 4 / self._every

    def lay_out(self, slots: np.ndarray, num_slots: int, tiling: Tiling, lanes: int) -> Relabelling:
        return Relabelling(
            free=np.isin(np.arange(num_slots), slots[self._unknown]),
            num_states=np.int32(self._num_states),
            asymmetric=pack_weights(self._asymmetric, slots, lanes=lanes, tiling=tiling),
            bonds=self._lay_out_bonds(self._pairs, slots, num_slots) if self._pairs else None,
        )

    def _lay_out_bonds(self, pairs: Stack, slots: np.ndarray, num_slots: int) -> Bonds:
        count, ends = len(pairs.ids), slots[pairs.scopes.T]
        logs = np.vstack([pairs.values[:, 0], np.zeros(self._num_states)])
        old, new = logs[:, :, None], logs[:, None, :]
        falls = np.subtract(new, old, out=np.zeros(np.broadcast(old, new).shape), where=new < old)
        turns = rank_among_equals(ends.ravel())
        by_slot = np.full((turns.max() + 1, num_slots), count, np.int32)
        neighbours = np.zeros_like(by_slot)
        by_slot[turns, ends.ravel()] = np.tile(np.arange(count), 2)
        neighbours[turns, ends.ravel()] = ends[::-1].ravel()
        return Bonds(
            ends=np.pad(ends, [(0, 0), (0, 1)]).astype(np.int32),
            breaks=np.rint(np.exp(falls) * RANGE).astype(np.uint32).ravel(),
            by_slot=by_slot,
            neighbours=neighbours,
            roots=slots[self._unknown].astype(np.int32),
            every=np.uint32(self._every),
            most_rounds=np.int32(16 + 4 * self._width),
        )


def partners(unknown: np.ndarray, ties: np.ndarray) -> np.ndarray:
    """For each variable, another to compare its state with, or itself if it is not unknown.

    A shift makes every variable look mixed, however stuck the chain is, but leaves differences as
    they are. Each partner is a random one of those with stronger `ties`, the likeliest to stick.
    """
    ranked = unknown[np.argsort(-ties[unknown].round(6), kind="stable")]
    places = host_uniforms((np.uint32(0), np.uint32(0)), 0, ranked.shape) * np.arange(len(ranked))
    chosen = np.arange(len(ties))
    chosen[ranked] = ranked[places.astype(np.int64)]
    return chosen


def _bonded(symmetric: Sequence[Stack]) -> Stack | None:
    """The tables, if all are of pairs and also unchanged by reflecting the states."""
    if [len(stack.shape) for stack in symmetric] != [2]:
        return None
    (pairs,) = symmetric
    degrees = np.unique(pairs.scopes, return_counts=True)[1]
    even = np.array_equal(pairs.values, pairs.values.transpose(0, 2, 1))
    return pairs if even and degrees.max() <= _MOST_PADDING * degrees.mean() else None
