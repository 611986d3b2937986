"""The compiled side of a run: a group of chains, each in a lane of its own."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsample.core.bits import Purpose
from jaxsample.core.errors import ArgumentError
from jaxsample.core.indexing import at, put, repeat
from jaxsample.mcmc.blocks import take_step
from jaxsample.mcmc.keys import subkey
from jaxsample.mcmc.positions import as_arrays
from jaxsample.mcmc.protocol import Info, Kernel, Position, added, infos_in, no_steps
from jaxsample.runtime.xla import SHORT_TURNS


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def begin(
    kernel: Kernel, record: Any, draw: Any, key: Array, fixed: Position, chains: Array
) -> tuple[Any, Any]:
    """Each chain's first state, at `draw(key)` or else at `fixed`, and what is recorded of it."""

    def one_chain(chain: Array) -> tuple[Any, Any]:
        position = as_arrays(draw(subkey(key, Purpose.START, chain))) if draw else fixed
        if not hasattr(state := kernel.init(position), "position"):
            raise ArgumentError(
                "A kernel's init must return a state with a position, such as js.mcmc.State, not "
                f"{type(state).__name__}."
            )
        return jax.tree.map(as_arrays, (state, record(state.position)))

    return _each_lane(one_chain, chains)


@functools.partial(jax.jit, static_argnums=(0, 1), compiler_options=SHORT_TURNS)
def advance(
    kernel: Kernel,
    record: Any,
    key: Array,
    chains: Array,
    states: Any,
    bounds: Array,
    count: Array,
) -> tuple[Any, list[Info], Any]:
    """Step from each of the first `count` bounds to the next, and record on reaching it."""

    @jax.jit  # traced once, for its shapes and for the loop
    def step(chain: Array, number: Array, state: Any) -> tuple[Any, list[Info]]:
        own_key = subkey(subkey(key, Purpose.REPLICATE, chain), Purpose.SWEEP, number)
        state, info = take_step(kernel, own_key, state)
        return state, infos_in(info)

    def one_chain(chain: Array, state: Any) -> tuple[Any, list[Info], Any]:
        def counted_step(number: Array, carry: Any) -> Any:
            state, infos = step(chain, number, carry[0])
            return state, added(carry[1], infos)

        def one_draw(draw: Array, carry: Any) -> Any:
            def write(rows: Array, leaf: Any) -> Array:
                return put(rows, draw, jnp.asarray(leaf, rows.dtype)[None])

            first, stop = at(bounds, draw), at(bounds, draw + 1)
            state, totals = lax.fori_loop(first, stop, counted_step, carry[:2])
            return state, totals, jax.tree.map(write, carry[2], record(state.position))

        totals = no_steps(step.eval_shape(chain, count, state)[1])
        rows = jax.tree.map(
            lambda leaf: jnp.zeros((len(bounds) - 1, *leaf.shape), leaf.dtype),
            jax.eval_shape(record, state.position),
        )
        return repeat(count, one_draw, (state, totals, rows))

    return _each_lane(one_chain, chains, states)


def _each_lane(function: Callable[..., Any], chains: Array, *arguments: Any) -> Any:
    """`vmap`, except for one lane, where a branch that is not taken then costs nothing."""
    if len(chains) > 1:
        return jax.vmap(function)(chains, *arguments)
    result = function(*jax.tree.map(lambda leaf: leaf[0], (chains, *arguments)))
    return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], result)
