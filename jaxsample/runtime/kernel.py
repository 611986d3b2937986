"""The protocol of a Markov kernel, and the one compiled loop that steps any of them."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsample.core.indexing import at, put, repeat
from jaxsample.runtime.shards import WHOLE, on_each_device, split
from jaxsample.runtime.xla import as_one_kernel


class Kernel(NamedTuple):
    """Two pure functions of a group of numbered chains.

    One key serves for a whole run: a state holds its chains' numbers and counts its steps, and a
    step's bits follow from those. So chains may be grouped and steps cut in any way.
    """

    init: Callable[..., Any]
    """`init(key, plan, chains, *starts)` gives a state."""
    step: Callable[[Array, Any, Any], tuple[Any, Any]]
    """`step(key, plan, state)` gives the next state and an info."""
    chain_axes: Any
    """A hashable prefix of a state, like `vmap`'s `in_axes`: None where the chains share a leaf."""
    is_plain: bool = True
    """Whether a step does without scatters, sorts and library routines; see `as_one_kernel`."""

    @property
    def specs(self) -> Any:
        """How a state lies on a mesh."""
        return map_axes(lambda axis: WHOLE if axis is None else split(axis), self.chain_axes)


def map_axes(function: Callable[..., Any], axes: Any, *trees: Any) -> Any:
    return jax.tree.map(function, axes, *trees, is_leaf=lambda axis: axis is None)


class Programs(NamedTuple):
    """A kernel, compiled for a mesh. Each device runs its own lanes of a group of chains."""

    init: Any
    advance: Any


@functools.cache
def programs(kernel: Kernel) -> Programs:
    def init(key: Array, plan: Any, chains: Array, starts: tuple[Any, ...]) -> Any:
        return kernel.init(key, plan, chains, *starts)

    def advance(*arguments: Any) -> Any:
        return (as_one_kernel(_advance) if kernel.is_plain else _advance)(kernel, *arguments)

    state, inputs = kernel.specs, (WHOLE, WHOLE)
    return Programs(
        on_each_device((*inputs, split(0), WHOLE), state, short_turns=True)(init),
        on_each_device((*inputs, state, *[WHOLE] * 4), (state, split(0)), short_turns=True)(
            advance
        ),
    )


def _advance(
    kernel: Kernel,
    key: Array,
    plan: Any,
    state: Any,
    gaps: Array,
    num_gaps: Array,
    keep: Callable[[Any, Any], Any],
    count: Callable[[Any], Any],
) -> tuple[Any, tuple[Any, Any]]:
    """Stack `keep(plan, state)` after each gap of so many steps, and add up `count(info)`.

    This is a scan whose length is known only at run time, so that no length compiles anew. Its
    records get a first axis, along which those of the devices are stacked.
    """

    @jax.jit  # traced once, for its shapes and for the loop
    def step(state: Any) -> tuple[Any, Any]:
        state, info = kernel.step(key, plan, state)
        return state, jax.tree.map(_addable, count(info))

    def one_step(_: Array, carry: Any) -> Any:
        state, counted = step(carry[0])
        return state, jax.tree.map(jnp.add, carry[1], counted)

    def one_gap(gap: Array, carry: Any) -> Any:
        state, totals = repeat(at(gaps, gap), one_step, carry[:2])
        rows = jax.tree.map(
            lambda rows, row: put(rows, gap, row[None]), carry[2], keep(plan, state)
        )
        return state, totals, rows

    totals = jax.tree.map(lambda one: jnp.zeros(one.shape, one.dtype), step.eval_shape(state)[1])
    rows = jax.tree.map(
        lambda one: jnp.zeros((len(gaps), *one.shape), one.dtype), jax.eval_shape(keep, plan, state)
    )
    state, totals, rows = repeat(num_gaps, one_gap, (state, totals, rows))
    return state, jax.tree.map(lambda leaf: leaf[None], (rows, totals))


def _addable(counted: Array) -> Array:
    """Truths are counted exactly. Other numbers are summed as floats, which cannot wrap round."""
    is_truth = counted.dtype == bool
    return counted.astype(jnp.int32 if is_truth else jnp.promote_types(counted.dtype, jnp.float32))
