"""The protocol of a Markov kernel, and the loop that steps any of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree import static
from jaxtyping import Int32

from jaxsample.core.indexing import at, put, repeat
from jaxsample.runtime.xla import as_one_kernel

_Carry: TypeAlias = tuple[Array, tuple[Any, Any], Any]
"""The gaps so far, the state with its totals, and the rows."""


class Kernel(NamedTuple):
    """Two functions of a group of numbered chains.

    One key serves for a whole run: a state holds its chains' numbers and counts its steps, and a
    step's bits follow from those. So chains may be grouped and steps cut in any way.
    """

    init: Callable[..., Any]
    """`init(key, plan, chains, *starts)` gives a state."""
    step: Callable[[Any, Any, Any], tuple[Any, Any]]
    """`step(key, plan, state)` gives the next state and an info."""
    chain_axes: Any
    """A hashable prefix of a state, like `vmap`'s `in_axes`: None where the chains share a leaf."""
    is_plain: bool = True
    """Whether a step does without scatters, sorts and library routines; see `as_one_kernel`."""
    short_turns: bool = True
    """Whether its loops have many quick turns; see `compiled`."""
    is_live: Callable[[Any], Any] = lambda state: True
    """A state that is not live ends its stretch at the next draw."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Gaps:
    """The steps between draws, padded so that no number of them compiles anew."""

    lengths: Int32[Any, " capacity"]
    count: Int32[Any, ""]
    are_single: bool = static()
    """Whether each is known to be one step, which spares a loop."""

    @classmethod
    def of(cls, lengths: Sequence[int] | np.ndarray, capacity: int, single: bool = False) -> Self:
        padded = np.zeros(capacity, np.int32)
        padded[: len(lengths)] = lengths
        return cls(padded, np.int32(len(lengths)), single)


def map_axes(function: Callable[..., Any], axes: Any, *trees: Any) -> Any:
    return jax.tree.map(function, axes, *trees, is_leaf=lambda axis: axis is None)


def each_lane(function: Callable[..., Any], *arguments: Any) -> Any:
    """`vmap`, except for one lane, which skips a branch not taken and may be a native routine."""
    if len(jax.tree.leaves(arguments)[0]) > 1:
        return jax.vmap(function)(*arguments)
    result = function(*jax.tree.map(lambda leaf: leaf[0], arguments))
    return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], result)


def take_steps(
    kernel: Kernel,
    key: Array,
    plan: Any,
    state: Any,
    gaps: Gaps,
    keep: Callable[[Any, Any], Any],
    count: Callable[[Any], Any],
) -> tuple[Any, tuple[Any, Any]]:
    """Stack `keep(plan, state)` after each gap of so many steps, and add up `count(info)`.

    This is a scan whose length is known only at run time.
    """

    @jax.jit  # traced once, for its shapes and for the loop
    def step(state: Any) -> tuple[Any, Any]:
        state, info = kernel.step(key, plan, state)
        return state, jax.tree.map(_addable, count(info))

    @jax.jit
    def row_of(state: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf[None], keep(plan, state))

    def one_step(_: Array, carry: Any) -> Any:
        state, counted = step(carry[0])
        return state, jax.tree.map(jnp.add, carry[1], counted)

    def cross(gap: Any, now: Any) -> Any:
        length = at(gaps.lengths, gap)
        return one_step(gap, now) if gaps.are_single else repeat(length, one_step, now)

    def one_gap(carry: _Carry) -> _Carry:
        gap, now, rows = carry
        now = cross(gap, now)
        return gap + 1, now, jax.tree.map(lambda a, row: put(a, gap, row), rows, row_of(now[0]))

    def unfinished(carry: _Carry) -> Array:
        return (carry[0] < gaps.count) & kernel.is_live(carry[1][0])

    def all_gaps() -> tuple[Any, tuple[Any, Any]]:
        counted, room = step.eval_shape(state)[1], len(gaps.lengths)
        now = state, jax.tree.map(lambda one: jnp.zeros(one.shape, one.dtype), counted)
        if room == 1:  # with no stack to fill, there is less to compile
            last, totals = cross(0, now)
            return last, (row_of(last), totals)
        row = row_of.eval_shape(state)
        rows = jax.tree.map(lambda one: jnp.zeros((room, *one.shape[1:]), one.dtype), row)
        _, (last, totals), rows = lax.while_loop(unfinished, one_gap, (jnp.int32(0), now, rows))
        return last, (rows, totals)

    return (as_one_kernel(all_gaps) if kernel.is_plain else all_gaps)()


def _addable(counted: Array) -> Array:
    """Truths are counted exactly. Other numbers are summed as floats, which cannot wrap round."""
    is_truth = counted.dtype == bool
    return counted.astype(jnp.int32 if is_truth else jnp.promote_types(counted.dtype, jnp.float32))
