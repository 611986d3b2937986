"""Each chain's weight under an energy model, in fixed point, so the same on every device."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float32, UInt

from jaxsample.core.fixed import FRACTION_BITS, IMPOSSIBLE, Cost
from jaxsample.core.floats import unfused
from jaxsample.core.indexing import take
from jaxsample.models.energy.base import EnergyModel
from jaxsample.models.energy.binary import RBM, Ising
from jaxsample.networks.energy.kernel import prepare

_FRACTIONS_PER_SUM = 2 ** (30 - FRACTION_BITS)


def cost(
    model: EnergyModel, values: UInt[Array, "variable lane"], batches: Sequence[int] | None = None
) -> Cost:
    """-log2 of the weight, or of the part that some `batches` of a factor graph give."""
    parts = enumerate(_log_potentials(model, values))
    costs = (_total(logs) for number, logs in parts if batches is None or number in batches)
    return functools.reduce(Cost.plus, costs, Cost.of(jnp.zeros(values.shape[1], np.int32)))


def _log_potentials(model: Any, values: Array) -> Iterator[Float32[Array, "factor lane"]]:
    if isinstance(model, Ising):
        first, second = (take(values, ends.astype(np.int32)) for ends in model.edges.T)
        for agree, strengths in (first == second, model.couplings), (values != 0, model.fields):
            column = jnp.asarray(strengths, np.float32)[:, None]
            yield jnp.where(agree, column, -column)
    elif isinstance(model, RBM):
        sweep: Any = prepare(model, values.shape[1])
        visible, hidden = jnp.split(values != 0, [model.num_visible])
        yield jnp.where(hidden, sweep.hidden_fields(visible), 0) * sweep.unit
        yield jnp.where(visible, sweep.visible_bias[:, None], 0) * sweep.unit
    else:
        for scopes, tables in zip(model.scopes, model.tables, strict=True):
            count, order = scopes.shape
            index = np.arange(count, dtype=np.int32)[:, None] * (np.ndim(tables) > order)
            for variables, size in zip(scopes.T, np.shape(tables)[-order:], strict=True):
                index = index * size + take(values, variables.astype(np.int32)).astype(np.int32)
            yield take(jnp.asarray(tables, np.float32).ravel(), index)


def _total(logs: Float32[Array, "factor lane"]) -> Cost:
    is_zero = logs == -np.inf
    costs = unfused(jnp.where(is_zero, 0, logs) * np.float32(-1 / math.log(2)))
    floors = jnp.floor(costs)
    whole = floors.astype(np.int32).sum(axis=0, dtype=np.int32)
    fractions = ((costs - floors) * np.float32(2**FRACTION_BITS)).astype(np.int32)
    while True:  # add as many fractions as an int32 holds, and carry
        count = max(1, -(-len(fractions) // _FRACTIONS_PER_SUM))
        fractions = jnp.pad(fractions, [(0, -len(fractions) % count), (0, 0)])
        fractions = fractions.reshape(count, -1, logs.shape[1]).sum(axis=1, dtype=np.int32)
        whole += (fractions >> FRACTION_BITS).sum(axis=0, dtype=np.int32)
        fractions &= 2**FRACTION_BITS - 1
        if count == 1:
            return Cost(jnp.where(is_zero.any(axis=0), IMPOSSIBLE, whole), fractions[0])
