"""Each chain's weight under an energy model, in fixed point, so the same on every device."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float32, UInt

from jaxsample.core.fixed import FRACTION_BITS, IMPOSSIBLE, Cost
from jaxsample.core.floats import unfused
from jaxsample.core.indexing import repeat, take
from jaxsample.core.tracing import numpy_promotion
from jaxsample.models.energy.base import EnergyModel
from jaxsample.models.energy.binary import RBM, Ising
from jaxsample.networks.energy.kernel import prepare
from jaxsample.runtime.tiling import current_tiling

_FRACTIONS_PER_SUM = 2 ** (30 - FRACTION_BITS)


@numpy_promotion()
def cost(model: EnergyModel, values: UInt[Array, "variable lane"]) -> Cost:
    """-log2 of the weight."""
    totals = (_total(values, *batch) for batch in _batches(model, values) if len(batch[1]))
    return functools.reduce(Cost.plus, totals, Cost.of(jnp.zeros_like(values[0], np.int32)))


def _batches(model: Any, values: Array) -> Iterator[tuple[Any, ...]]:
    """Each is a function that gives log-potentials, and its arguments, with a row for a factor."""

    def signed(strengths: Array, *ends: Array) -> Array:
        spins = (2 * take(values, end).astype(np.int32) - 1 for end in ends)
        signs = functools.reduce(jnp.multiply, spins).astype(np.float32)
        return strengths.astype(np.float32)[:, None] * signs

    def looked_up(tables: Array, shape: tuple[int, ...], rows: Array, scopes: Array) -> Array:
        index = rows[:, None]
        for variables, size in zip(scopes.T, shape, strict=True):
            index = index * size + take(values, variables).astype(np.int32)
        return take(jnp.asarray(tables, np.float32).ravel(), index)

    if isinstance(model, Ising):
        yield signed, model.couplings, *model.edges.T.astype(np.int32)
        yield signed, model.fields, np.arange(len(model), dtype=np.int32)
    elif isinstance(model, RBM):
        sweep: Any = prepare(model, values.shape[1])
        visible, hidden = jnp.split(values != 0, [model.num_visible])
        for on, sums in (
            (hidden, sweep.hidden_fields(visible)),
            (visible, sweep.visible_bias[:, None]),
        ):
            yield lambda on, sums: jnp.where(on, sums, 0) * sweep.unit, on, sums
    else:
        for scopes, tables in zip(model.scopes, model.tables, strict=True):
            count, order = scopes.shape
            rows = np.arange(count, dtype=np.int32) * (np.ndim(tables) > order)
            look_up = functools.partial(looked_up, tables, np.shape(tables)[-order:])
            yield look_up, rows, scopes.astype(np.int32)


def _total(values: Array, log_potentials: Callable[..., Array], *arguments: Any) -> Cost:
    """A CPU takes a few factors at a time, which stay in its cache."""
    count, lanes = len(arguments[0]), values.shape[1]
    width = min(count, max(1, current_tiling().step_size * 2 // lanes))

    def add(turn: Array, total: Cost) -> Cost:
        start = jnp.minimum(turn * width, count - width)  # the last turn overlaps the one before
        logs = log_potentials(*(lax.dynamic_slice_in_dim(a, start, width) for a in arguments))
        is_new = start + lax.iota(np.int32, width) >= turn * width
        return total.plus(_as_cost(jnp.where(is_new[:, None], logs, 0)))

    turns, zeros = -(-count // width), jnp.zeros_like(values[0], np.int32)
    total = Cost.of(jnp.broadcast_to(zeros, (width, lanes)))
    return _sum(repeat(turns, add, total, unroll_to=1 if turns == 1 else None))


def _as_cost(logs: Float32[Array, "..."]) -> Cost:
    costs = unfused(jnp.where(logs == -np.inf, 0, logs) * np.float32(-1 / math.log(2)))
    floors = jnp.floor(costs)
    fractions = ((costs - floors) * np.float32(2**FRACTION_BITS)).astype(np.int32)
    return Cost(jnp.where(logs == -np.inf, IMPOSSIBLE, floors.astype(np.int32)), fractions)


def _sum(costs: Cost) -> Cost:
    """Over the first axis. It adds as many fractions at once as an int32 holds, and carries."""
    whole, fractions = costs.whole.sum(axis=0, dtype=np.int32), costs.fraction
    while len(fractions) > 1:
        count = -(-len(fractions) // _FRACTIONS_PER_SUM)
        fractions = jnp.pad(fractions, [(0, -len(fractions) % count), (0, 0)])
        fractions = fractions.reshape(count, -1, len(whole)).sum(axis=1, dtype=np.int32)
        whole += (fractions >> FRACTION_BITS).sum(axis=0, dtype=np.int32)
        fractions &= 2**FRACTION_BITS - 1
    return Cost(jnp.where(costs.possible.all(axis=0), whole, IMPOSSIBLE), fractions[0])
