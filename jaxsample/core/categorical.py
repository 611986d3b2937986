"""The inverse-CDF draw, in integers, on which every sampler rests.

A distribution is stored as the lower end of each state's share of [0, 2^31). A draw is the last
state whose lower end is at most a uniform 31-bit integer, so a state with an empty share is never
drawn, and each probability is met to within 2^-31.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Float64, Int32, Integer, UInt32

from jaxsample.core.bits import uniform_below
from jaxsample.core.indexing import at, repeat, take

RANGE = 2**31


def to_thresholds(weights: Float64[np.ndarray, "... state"]) -> UInt32[np.ndarray, "... state"]:
    """Thresholds for each row of non-negative weights. A row of zeros gives its last state."""
    running = np.cumsum(weights, axis=-1)
    totals = running[..., -1:].copy()
    running /= np.where(totals > 0, totals, 1)
    running *= RANGE
    thresholds = np.zeros(weights.shape, np.uint32)
    thresholds[..., 1:] = np.rint(running, out=running)[..., :-1]
    return thresholds


def draw_on_host(
    bits: UInt32[np.ndarray, "*draw"], thresholds: UInt32[np.ndarray, "*#draw state"]
) -> Integer[np.ndarray, "*draw"]:
    """The draw itself, which `search` and `pick` make on a device."""
    return (thresholds <= bits[..., None] >> 1).sum(axis=-1) - 1


def search(
    bits: UInt32[Array, "*draw"],
    thresholds: UInt32[ArrayLike, " entry"],
    rows: Int32[Array, "*draw"],
    num_states: Int32[ArrayLike, "*#draw"],
    depth: ArrayLike,
    *,
    dtype: DTypeLike = jnp.int32,
    unroll_to: int | None = None,
) -> Integer[Array, "*draw"]:
    """Bisect the thresholds that start at `rows`, `depth` times: log2 of the most states."""
    last, span = jnp.asarray(num_states) - 1, jnp.int32(1) << depth

    def halve(turn: ArrayLike, state: Array) -> Array:
        candidate = jnp.minimum(state.astype(jnp.int32) + (span >> (turn + 1)), last)
        threshold = take(thresholds, rows + candidate)
        if unroll_to is not None:
            return jnp.where(threshold <= bits >> 1, candidate.astype(dtype), state)
        # The same by shifts. For a dozen draws, a CPU's compiler would make `where` a branch.
        shortfall = ((bits >> 1) - threshold).astype(jnp.int32) >> 31
        return jnp.maximum((candidate >> (shortfall & 31)).astype(dtype), state)

    # The first turn stands apart: it reads no state, and for two states it is the only one.
    state, later = halve(0, jnp.zeros((), dtype)), None if unroll_to is None else unroll_to - 1
    return repeat(depth - 1, lambda turn, state: halve(turn + 1, state), state, unroll_to=later)


def accumulate(
    masses: UInt32[Array, "state *draw"], num_states: ArrayLike, *, unroll_to: int | None = None
) -> UInt32[Array, " *draw"]:
    """The total of the first `num_states` masses. The others must be zero."""
    return repeat(
        num_states,
        lambda state, total: total + at(masses, state),
        jnp.zeros_like(masses[0]),
        unroll_to=unroll_to,
    )


def pick(
    bits: UInt32[Array, " *draw"],
    masses: UInt32[Array, "state *draw"],
    num_states: ArrayLike,
    *,
    unroll_to: int | None = None,
) -> Int32[Array, " *draw"]:
    """The same draw from masses that are only known on the device. All zeros give state 0."""
    point = uniform_below(bits, accumulate(masses, num_states, unroll_to=unroll_to))

    def advance(state: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        below, drawn = carry
        mass = at(masses, state)
        return below + mass, jnp.where((below <= point) & (mass > 0), state, drawn)

    start = jnp.zeros_like(point), jnp.zeros(point.shape, jnp.int32)
    return repeat(num_states, advance, start, unroll_to=unroll_to)[1]
