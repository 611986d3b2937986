"""Moves between symmetric modes: shift the states of all variables, or reflect one cluster's.

Both leave alone the tables that depend only on the differences between states, as those of Ising
and Potts models do, and put the change in the other tables to a Metropolis test.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Bool, Int32, UInt, UInt32

from jaxsample.core.bits import Purpose, Seed, derive, host_uniforms, random_bits, uniform_below
from jaxsample.core.categorical import RANGE
from jaxsample.core.indexing import at, repeat, take
from jaxsample.models.factors import Stack, merge_stacks
from jaxsample.networks.problem import Problem
from jaxsample.networks.sweep.lookups import Lookups, pack_weights, rank_among_equals
from jaxsample.networks.sweep.weights import cost_of_move, total_cost
from jaxsample.runtime.tiling import Tiling

_SHIFT_EVERY = 4
_MOST_PADDING = 8
"""Every variable lists as many neighbours as the best connected has, so hubs rule out clusters."""
# Streams for a chain's own choices, above those of any bond.
_AMOUNT, _TEST, _ROOT = (np.uint32(2**32 - number) for number in (1, 2, 3))
_BITS = np.arange(32, dtype=np.uint32)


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


def relabel(
    key: Any, now: Array, plan: Relabelling, lanes: UInt32[Array, " lane"], values: Array
) -> UInt[Array, "slot lane"]:
    """Make the moves that are due at sweep `now`."""

    def attempt(propose: Callable[..., Array], purpose: Purpose, old: Array) -> Array:
        seed = derive(key, purpose, now)
        new = propose(seed, plan, lanes, old.astype(jnp.int32)).astype(old.dtype)
        ratio = cost_of_move(functools.partial(total_cost, plan.asymmetric), old, new)
        return jnp.where(ratio.accepts(random_bits(seed, lanes, _TEST)), new, old)

    moves: list[tuple[Any, Callable[..., Array], Purpose]] = [
        (_SHIFT_EVERY, _shift, Purpose.RELABEL)
    ]
    if plan.bonds is not None:
        moves.append((plan.bonds.every, functools.partial(_reflect, plan.bonds), Purpose.CLUSTER))
    for every, propose, purpose in moves:
        move = functools.partial(attempt, propose, purpose)
        values = lax.cond(now % every == 0, move, lambda same: same, values)
    return values


def _shift(seed: Seed, plan: Relabelling, lanes: Array, states: Array) -> Array:
    """Shift every free variable's state by the same random amount: for spins, flip them all."""
    shifted = _wrap(states - _below(seed, lanes, _AMOUNT, plan.num_states), plan.num_states)
    return jnp.where(jnp.asarray(plan.free)[:, None], shifted, states)


def _reflect(bonds: Bonds, seed: Seed, plan: Relabelling, lanes: Array, states: Array) -> Array:
    """Wolff's (1989) move. A bond holds as often as reflecting just one end of it would fail."""
    size = jnp.asarray(plan.num_states)
    root = take(bonds.roots, _below(seed, lanes, _ROOT, jnp.size(bonds.roots)))
    at_root = states[root, jnp.arange(len(lanes))]
    mirror = (2 * at_root + 1 + _below(seed, lanes, _AMOUNT, size - 1)) % size
    reflected = _wrap(mirror - states, size)

    first, second = jnp.asarray(bonds.ends)
    old, new = (_wrap(take(s, first) - take(states, second), size) for s in (states, reflected))
    number = jnp.arange(len(first), dtype=jnp.int32)[:, None]
    bits = random_bits(seed, lanes, number.astype(jnp.uint32))
    holds = (bits >> 1) >= take(bonds.breaks, (number * size + old) * size + new)
    is_root = jnp.arange(len(states), dtype=jnp.int32)[:, None] == root
    return jnp.where(_grow(bonds, holds, is_root), reflected, states)


def _grow(bonds: Bonds, holds: Bool[Array, "bond lane"], is_root: Array) -> Array:
    """What the bonds that hold connect to the root, or nothing if that takes too many rounds.

    The way back would take as many, so giving up keeps the balance. The rounds work on a bit for
    each lane.
    """
    links = take(_pack(holds), jnp.asarray(bonds.by_slot))

    def spread(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        before, _, rounds = carry

        def along(turn: Array, cluster: Array) -> Array:
            return cluster | (at(links, turn) & take(before, at(bonds.neighbours, turn)))

        after = repeat(len(links), along, before)
        return after, lax.reduce_or(after ^ before, (0,)), rounds + 1

    def unfinished(carry: tuple[Array, Array, Array]) -> Array:
        return carry[1].any() & (carry[2] < bonds.most_rounds)

    roots = _pack(is_root)
    start = roots, jnp.ones_like(roots[0]), jnp.int32(0)
    cluster, growing, _ = lax.while_loop(unfinished, spread, start)
    bits = ((cluster & ~growing)[..., None] >> _BITS) & 1
    return bits.reshape(len(bits), -1)[:, : is_root.shape[1]] > 0


def _pack(flags: Bool[Array, "row lane"]) -> UInt32[Array, "row word"]:
    padded = jnp.pad(flags, [(0, 0), (0, -flags.shape[1] % len(_BITS))]).astype(jnp.uint32)
    return lax.reduce_or(padded.reshape(len(flags), -1, len(_BITS)) << _BITS, (2,))


def _below(seed: Seed, lanes: Array, stream: np.uint32, bound: Any) -> Int32[Array, " lane"]:
    bits = random_bits(seed, lanes, stream)
    return uniform_below(bits, jnp.asarray(bound, jnp.uint32)).astype(jnp.int32)


def _wrap(difference: Array, size: Any) -> Array:
    return jnp.where(difference < 0, difference + size, difference)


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
        self._every = max(2 * _SHIFT_EVERY, self._width // 2)

    @property
    def work(self) -> float:
        """The lookups for each sweep, roughly."""
        tests = sum(len(stack.ids) for stack in self._asymmetric) * 2 / _SHIFT_EVERY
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
