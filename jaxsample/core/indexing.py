"""Indexing and loops without the guards that make XLA slow.

Every index that reaches these functions was built or validated on the host.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

Carry = TypeVar("Carry")

_LONGEST_UNROLL = 16


def take(table: ArrayLike, index: Array) -> Array:
    """`table[index]` for an array of indices."""
    sharding = jax.typeof(index).sharding  # JAX must be told if the result is split likewise
    return jnp.asarray(table).at[index].get(
        mode="promise_in_bounds", wrap_negative_indices=False,
        out_sharding=sharding if any(sharding.spec) else None,
    )  # fmt: skip


def at(table: ArrayLike, index: ArrayLike) -> Array:
    """`table[index]` for one index."""
    return lax.dynamic_index_in_dim(
        jnp.asarray(table), jnp.asarray(index), keepdims=False, allow_negative_indices=False
    )


def put(table: Array, start: ArrayLike, rows: Array) -> Array:
    """`table` with `rows` written from row `start` on."""
    return lax.dynamic_update_slice_in_dim(table, rows, start, 0, allow_negative_indices=False)


def stored(always: Array, compute: Callable[[], Carry]) -> Carry:
    """`compute()`, from memory to memory. `always` is true, but only at run time.

    XLA's CPU compiler would otherwise fuse the stages of a draw, and run them scalar or many times
    over. Before JAX 0.11.2 only a conditional stops it.
    """
    once = jax.jit(compute)  # traced once for both branches

    def never() -> Carry:
        return jax.tree.map(lambda like: lax.full_like(like, 0), once.eval_shape())

    return lax.cond(always, once, never)


def in_one_axis(always: Array, *arrays: Array) -> list[Array]:
    """The arrays, broadcast together, flat and `stored`. A CPU vectorises a short axis badly."""
    return stored(always, lambda: [array.ravel() for array in jnp.broadcast_arrays(*arrays)])


def repeat(
    count: ArrayLike,
    body: Callable[[Array, Carry], Carry],
    carry: Carry,
    *,
    unroll_to: int | None = None,
) -> Carry:
    """Apply `body(i, carry)` for each `i` below a run-time `count`.

    On a CPU this is a loop: no turn is wasted, and the loop's boundary stops XLA from fusing
    gathers with the generator, which would run both scalar. On a GPU every turn of such a loop
    is a round trip to the host, so there `unroll_to` gives a bound on `count`, and the turns fuse
    into one kernel. `body` must then leave the carry unchanged for `count <= i < unroll_to`.
    """
    if unroll_to is None or unroll_to > _LONGEST_UNROLL:
        return lax.fori_loop(jnp.int32(0), jnp.asarray(count, jnp.int32), body, carry)
    for turn in range(unroll_to):
        carry = body(jnp.int32(turn), carry)
    return carry
