"""Run a `Circuit` on a tile of rows, with a row in each lane.

The circuit is data, so the program is one small loop however large the model is. Its floats are
only multiplied and added, one at a time and in a fixed order, which every device rounds alike.
A row in which a product could underflow comes out as NaN, and is left to elimination in logs.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float64, Int32, UInt32

from jaxsample.core.bits import random_bits
from jaxsample.core.categorical import RANGE
from jaxsample.core.indexing import at, put, repeat, take
from jaxsample.learning.cases.circuit.building import Circuit, Tape
from jaxsample.runtime.xla import as_one_kernel

Nodes = Float64[Array, "node lane"]

_SMALLEST = 2.0**-500
"""The product of two such numbers is still a normal float."""
_EXPONENT, _TWICE_THE_BIAS = np.int64(0x7FF << 52), np.int64(2046 << 52)


@as_one_kernel
def solve_tiles(
    circuit: Circuit,
    cells: Int32[Array, "tile column lane"],
    keys: UInt32[Array, "tile 2 lane"],
    num_tiles: Array,
    *,
    num_nodes: int,
    num_draws: int,
) -> tuple[Float64[Array, "tile output lane"], Int32[Array, "tile variable draw lane"]]:
    """For the first `num_tiles`: the circuit's totals and marginals, and draws from each row."""
    outputs = jnp.concatenate([circuit.totals, circuit.marginals])
    most_tiles, _, lanes = cells.shape

    def one_tile(tile: Array, carry: Any) -> Any:
        nodes, found, drawn = carry
        seen = take(at(cells, tile), jnp.asarray(circuit.columns))
        indicators = (seen < 0) | (seen == circuit.states[:, None])
        nodes = put(nodes, len(circuit.constants), indicators.astype(nodes.dtype))
        nodes = evaluate(circuit.tape, nodes)
        if num_draws:
            drawn = put(drawn, tile, draw(at(keys, tile), circuit, nodes, num_draws)[None])
        return nodes, put(found, tile, take(nodes, outputs)[None]), drawn

    constants = jnp.pad(_guarded(circuit.constants), (0, num_nodes - len(circuit.constants)))
    start = (
        jnp.broadcast_to(constants[:, None], (num_nodes, lanes)),
        jnp.zeros((most_tiles, len(outputs), lanes)),
        jnp.zeros((most_tiles, len(circuit.fixed), num_draws, lanes), jnp.int32),
    )
    return repeat(num_tiles, one_tile, start)[1:]


def evaluate(tape: Tape, nodes: Nodes) -> Nodes:
    def one_turn(number: Array, carry: tuple[Nodes, Array]) -> tuple[Nodes, Array]:
        nodes, sums = carry
        turn = jax.tree.map(lambda column: at(column, number), tape)
        terms = _product(take(nodes, turn.left), take(nodes, turn.right))
        sums = jnp.where(turn.begins, 0, sums) + terms
        sums = _guarded(jnp.where(turn.inverts, _scale_of(sums), sums))
        return put(nodes, turn.target, sums), sums

    sums = jnp.zeros((tape.left.shape[1], nodes.shape[1]))
    return repeat(len(tape.target), one_turn, (nodes, sums))[0]


def draw(
    key: UInt32[Array, "2 lane"], circuit: Circuit, nodes: Nodes, count: int
) -> Int32[Array, "variable draw lane"]:
    """Each variable given those eliminated after it, by the draw of `core.categorical`."""
    draws, lanes = jnp.indices((count, nodes.shape[1]), jnp.int32)

    def one_variable(number: Array, states: Array) -> Array:
        scope, size, starts, strides = (at(column, number) for column in circuit.buckets)
        given = take(states, scope[1:]) * strides[:, 1:, None, None]
        firsts = starts[:, None, None] + given.sum(axis=1, dtype=jnp.int32)

        def weight(state: Array) -> Array:
            pair = firsts + state * strides[:, :1, None]
            return _product(*nodes.at[pair, lanes].get(mode="promise_in_bounds"))

        total = repeat(size, lambda state, total: total + weight(state), jnp.zeros(draws.shape))
        bits = random_bits((key[0], key[1]), draws.astype(jnp.uint32), scope[0].astype(jnp.uint32))
        point = (bits | 1).astype(total.dtype) * total  # the middle of one of RANGE equal parts

        def advance(state: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            running = carry[0] + weight(state)
            return running, carry[1] + (running * (2.0 * RANGE) < point)

        drawn = repeat(size - 1, advance, (jnp.zeros_like(total), jnp.zeros_like(draws)))[1]
        return put(states, scope[0], drawn[None])

    states = jnp.broadcast_to(circuit.fixed[:, None, None], (len(circuit.fixed), *draws.shape))
    return repeat(len(circuit.buckets.sizes), one_variable, states)


def _product(a: Array, b: Array) -> Array:
    """`abs` changes no value, but keeps a compiler from fusing the product with a sum."""
    return jnp.abs(a * b)


def _guarded(values: Array | np.ndarray) -> Array:
    return jnp.where((values > 0) & (values < _SMALLEST), jnp.nan, values)


def _scale_of(values: Array) -> Array:
    """The power of two that brings a positive number into [1, 2)."""
    bits = _TWICE_THE_BIAS - (lax.bitcast_convert_type(values, jnp.int64) & _EXPONENT)
    return jnp.where(values > 0, lax.bitcast_convert_type(bits, values.dtype), 1)
