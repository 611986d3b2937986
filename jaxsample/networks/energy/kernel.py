"""Gibbs sampling of an energy model, with a start, a temperature and a clamp for each chain.

`prepare` rounds the parameters once for any number of sweeps. `js.kernels.gibbs` is the checked
front to these functions.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree import static
from jaxtyping import Bool, Float32, UInt, UInt32

from jaxsample.core.bits import (
    NUM_COUNTERS,
    Purpose,
    key_words,
    side_by_side,
    threefry4,
    uniform_below,
)
from jaxsample.core.indexing import in_one_axis, repeat, stored
from jaxsample.models.codes import is_traced
from jaxsample.models.energy.base import EnergyModel, Structure
from jaxsample.models.energy.binary import RBM, Ising
from jaxsample.networks.energy.ising import IsingSweep
from jaxsample.networks.energy.layout import sweep_order
from jaxsample.networks.energy.rbm import RBMSweep
from jaxsample.networks.energy.sweeps import COARSEST_UNIT, Sweep
from jaxsample.networks.energy.tables import TableSweep
from jaxsample.runtime.tiling import current_tiling

_LANES_PER_VECTOR = 16

RANGE_ADVICE = (
    "Times beta, the log-potentials at one variable may add up to about a million (in an RBM, to "
    "8,000). For a weight of zero use -inf, and to hold a variable use clamped."
)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class EnergyState:
    by_slot: UInt[Array, "slot lane"]
    """In the order of a sweep, with the chains last. Read `values` instead."""
    chains: UInt32[Array, " *chain"]
    """The chains' numbers. A chain's random bits depend only on the key and its number."""
    num_sweeps: UInt32[Array, ""]
    valid: Bool[Array, " *chain"]
    """False once a chain has met a start, a parameter or a `beta` that is out of range."""
    structure: Structure = static()

    @property
    def by_variable(self) -> UInt[Array, "variable lane"]:
        return _reorder(self.by_slot, sweep_order(self.structure).slots)

    @property
    def values(self) -> UInt[Array, "*chain variable"]:
        """The codes, in the model's order. A chain that is not `valid` has the largest integer."""
        codes = jnp.swapaxes(self.by_variable, -1, -2).reshape(*self.chains.shape, -1)
        valid = jnp.broadcast_to(self.valid[..., None], codes.shape)
        return jnp.where(valid, codes, np.array(np.iinfo(codes.dtype).max, codes.dtype))


def prepare(model: EnergyModel, lanes: int) -> Sweep:
    """The model's sweep, for about so many chains. Known numbers are rounded by NumPy."""
    xp: Any = jnp if is_traced(model) else np
    kind: Any = {Ising: IsingSweep, RBM: RBMSweep}.get(type(model), TableSweep)
    with np.errstate(invalid="ignore", over="ignore"):
        numbers = jax.tree.map(lambda leaf: xp.asarray(leaf, np.float32), model)
        numbers = lax.stop_gradient(numbers) if xp is jnp else numbers
        return kind.of(xp, numbers, current_tiling(), lanes)


def num_colours(model: EnergyModel) -> int:
    """The fewest steps in a sweep."""
    return max(2, int(sweep_order(model.structure).keys[:, -1].max()) + 1)


def init(
    key: Any, structure: Structure, chains: Array, start: UInt[Array, "variable lane"] | None = None
) -> EnergyState:
    """Chains at `start`, or else at uniform random states."""
    chains, order = jnp.asarray(chains).astype(np.uint32), sweep_order(structure)
    if start is None:
        bits = _random_bits(key, Purpose.START, np.uint32(0), len(order.slots), chains.ravel())
        sizes = structure.sizes[order.variables if np.ptp(structure.sizes) else [0], None]
        values = uniform_below(bits, sizes.astype(np.uint32))
    else:
        values = _reorder(start, order.variables)
    values = values.astype(np.min_scalar_type(structure.sizes.max()))
    return EnergyState(values, chains, jnp.uint32(0), jnp.ones_like(chains, bool), structure)


def step(
    key: Any,
    sweep: Sweep,
    state: EnergyState,
    beta: Float32[Array, " *#chain"],
    clamped: Bool[Array, "variable lane"] | None = None,
) -> EnergyState:
    """One sweep of P(x)^beta. The state counts its sweeps, so one key serves for all of them."""
    lanes, beta = state.chains.ravel(), jnp.broadcast_to(beta, state.chains.shape)
    bits = _random_bits(key, Purpose.SWEEP, state.num_sweeps, len(state.by_slot), lanes)
    if clamped is not None:
        clamped = _reorder(clamped, sweep_order(state.structure).variables)
    return dataclasses.replace(
        state,
        by_slot=sweep(bits, state.by_slot, beta.ravel(), clamped),
        num_sweeps=state.num_sweeps + 1,
        valid=state.valid & (jnp.abs(beta) * sweep.unit <= COARSEST_UNIT),
    )


def steps(
    key: Any, sweep: Sweep, state: EnergyState, beta: Array, clamped: Any, count: Array | None
) -> EnergyState:
    """`count` sweeps, or else one."""
    if count is None:
        return step(key, sweep, state, beta, clamped)
    return repeat(count, lambda _, state: step(key, sweep, state, beta, clamped), state)


def _random_bits(
    key: Any, purpose: Purpose, number: Any, num_slots: int, lanes: Array
) -> UInt32[Array, "slot lane"]:
    """A call of the generator serves four slots of one chain."""
    seed, calls = key_words(key), lax.iota(np.uint32, -(-num_slots // 4))

    def words(calls: Array, lanes: Array) -> list[Array]:
        return threefry4((seed[0], seed[1]), lanes, calls, number, np.uint32(purpose))

    if current_tiling().unroll:
        bits = jnp.stack(lax.optimization_barrier(words(calls[:, None], lanes)), axis=1)
    else:
        always, counters = number != np.uint32(NUM_COUNTERS - 1), [calls[:, None], lanes]
        if 1 < len(lanes) < _LANES_PER_VECTOR and not any(jax.typeof(lanes).sharding.spec):
            counters = in_one_axis(always, *counters)
        bits = stored(always, lambda: side_by_side(words(*counters)))
        bits = jnp.swapaxes(bits.reshape(len(calls), -1, 4), 1, 2)
    return bits.reshape(-1, len(lanes))[:num_slots]


def _reorder(rows: Array, order: np.ndarray) -> Array:
    if (np.diff(order) > 0).all():
        return rows
    return jnp.take(rows, order, axis=-2, mode="clip")
