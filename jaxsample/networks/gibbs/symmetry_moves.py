"""Gibbs's moves between symmetric modes: shift all states, or reflect those of one cluster."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Int32, UInt, UInt32

from jaxsample.core.bits import Purpose, Seed, derive, random_bits, uniform_below
from jaxsample.core.indexing import at, repeat, take
from jaxsample.networks.gibbs.symmetries import SHIFT_EVERY, Bonds, Relabelling
from jaxsample.networks.sweep.weights import cost_of_move, total_cost

# Streams for a chain's own choices, above those of any bond.
_AMOUNT, _TEST, _ROOT = (np.uint32(2**32 - number) for number in (1, 2, 3))
_BITS = np.arange(32, dtype=np.uint32)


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
        (SHIFT_EVERY, _shift, Purpose.RELABEL)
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
