"""Population annealing (Hukushima and Iba 2003): annealed importance sampling with resampling.

Particles are drawn from a reference q, in which the variables are independent, and are led to the
target p through q^(1 - beta) p^beta. A step raises beta, weighs each particle by
(p / q)^(the rise), resamples the population by those weights, and moves it by Gibbs sweeps. The
product of the steps' mean weights is an unbiased estimate of Z, however poorly the sweeps mix.

To the driver a whole population is one chain, and populations never meet.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float32, Int32, UInt, UInt32

from jaxsample.core import categorical
from jaxsample.core.bits import Purpose, derive, random_bits, uniform_below
from jaxsample.core.fixed import FRACTION_BITS
from jaxsample.core.floats import halved, unfused
from jaxsample.core.indexing import at
from jaxsample.models.energy.base import EnergyModel
from jaxsample.models.energy.binary import Ising
from jaxsample.networks.energy import kernel as gibbs
from jaxsample.networks.energy.weights import cost

WEIGHT_UNIT = 2.0**-20
SPREAD_UNIT = 2.0**-6
_WIDEST_GAP = 2**15  # bits; with those units, the sums over 1,024 particles fit 32 bits


class PopulationPlan(NamedTuple):
    reference: EnergyModel
    """log q, up to a constant."""
    ratio: EnergyModel
    """log p - log q, with the same structure."""
    thresholds: UInt32[ArrayLike, " cell"]
    """For drawing each variable from q."""
    held: Bool[ArrayLike, " variable"]
    """Those to which q leaves one state. They keep it, so the estimate is of that part of Z."""
    betas: Float32[ArrayLike, " step+1"]
    num_sweeps: Int32[ArrayLike, ""]
    """In each step."""
    particles: UInt32[ArrayLike, " particle"]
    """0, 1, 2 and so on, for each member of a population."""


class PopulationInfo(NamedTuple):
    """What a step found of the costs, -log2(p / q), before it moved the particles."""

    whole: Int32[Array, " population"]
    fraction: Int32[Array, " population"]
    """The least cost, as in `Cost`."""
    total: UInt32[Array, " population"]
    """The sum of the weights, each over the largest, in `WEIGHT_UNIT`s."""
    spread: UInt32[Array, " population"]
    """The sum of the costs' distances from their mean, in `SPREAD_UNIT`s."""


class PopulationState(NamedTuple):
    values: UInt[Array, "variable population particle"]
    families: Int32[Array, "population particle"]
    """Which of the first particles each one descends from."""
    populations: UInt32[Array, " population"]
    """Their numbers. A population depends only on the key and its number."""
    info: PopulationInfo
    """Of the last step. The driver keeps what a state holds."""
    num_steps: UInt32[Array, ""]


def init(
    key: Any, plan: PopulationPlan, populations: UInt32[Array, " population"]
) -> PopulationState:
    """Independent draws from the reference."""
    sizes, lanes = plan.ratio.structure.sizes, _lanes(plan, populations)
    variables = jnp.arange(len(sizes), dtype=np.uint32)[:, None, None]
    firsts, counts = (x.astype(np.int32)[:, None, None] for x in (np.cumsum(sizes) - sizes, sizes))
    depth = int(sizes.max() - 1).bit_length()
    values = categorical.search(
        random_bits(derive(key, Purpose.TEMPER), lanes, variables),
        plan.thresholds,
        jnp.asarray(firsts),
        counts,
        depth,
        dtype=np.min_scalar_type(sizes.max()),
        unroll_to=depth,
    )
    families = jnp.broadcast_to(jnp.asarray(plan.particles, np.int32), lanes.shape)
    signed, unsigned = (jnp.zeros(len(populations), kind) for kind in (np.int32, np.uint32))
    info = PopulationInfo(signed, signed, unsigned, unsigned)
    return PopulationState(values, families, populations, info, jnp.uint32(0))


def step(key: Any, plan: PopulationPlan, state: PopulationState) -> tuple[PopulationState, None]:
    """Go to the next beta. The state counts its steps, so one key serves for all of them."""
    now, lanes = state.num_steps, _lanes(plan, state.populations)
    old, new = (at(plan.betas, now.astype(np.int32) + later) for later in (0, 1))
    values = state.values.reshape(len(state.values), -1)

    weights, info = _weigh(plan.ratio, values, new - old, lanes.shape)
    bits = random_bits(derive(key, Purpose.RESAMPLE, now), state.populations, np.uint32(0))
    parents = _resample(bits, weights)
    parents += jnp.arange(0, lanes.size, lanes.shape[1], np.int32)[:, None]
    values, families = (
        x.at[..., parents.ravel()].get(mode="promise_in_bounds", wrap_negative_indices=False)
        for x in (values, state.families.ravel())
    )
    values = _move(key, plan, new, now, lanes.ravel(), values).reshape(state.values.shape)
    families = families.reshape(lanes.shape)
    return PopulationState(values, families, state.populations, info, now + 1), None


def _lanes(plan: PopulationPlan, populations: Array) -> UInt32[Array, "population particle"]:
    return populations[:, None] * np.uint32(np.size(plan.particles)) + plan.particles


def _weigh(
    ratio: EnergyModel, values: UInt[Array, "variable lane"], rise: Array, shape: tuple[int, ...]
) -> tuple[UInt32[Array, "population particle"], PopulationInfo]:
    whole, fraction = (part.reshape(shape) for part in cost(ratio, values))
    least = whole.min(axis=1, keepdims=True)
    least_fraction = jnp.where(whole == least, fraction, 2**FRACTION_BITS).min(1, keepdims=True)
    rest = (fraction - least_fraction).astype(np.float32) * np.float32(2**-FRACTION_BITS)
    gaps = (whole - least).astype(np.float32) + unfused(rest)
    weights = jnp.rint(halved(unfused(gaps * rise)) * np.float32(1 / WEIGHT_UNIT)).astype(np.uint32)

    rounded = (gaps.clip(max=_WIDEST_GAP - 1) * np.float32(1 / SPREAD_UNIT)).astype(np.int32)
    mean = rounded.sum(axis=1, dtype=np.int32, keepdims=True) // shape[1]
    spread = jnp.abs(rounded - mean).sum(axis=1, dtype=np.uint32)
    total = weights.sum(axis=1, dtype=np.uint32)
    return weights, PopulationInfo(least[:, 0], least_fraction[:, 0], total, spread)


def _resample(
    bits: UInt32[Array, " population"], weights: UInt32[Array, "population particle"]
) -> Int32[Array, "population particle"]:
    """Systematic resampling: evenly spaced points, so equal weights leave each particle alone."""
    size = weights.shape[1]
    order = jnp.arange(size, dtype=np.uint32)
    ends = jnp.where(order[:, None] <= order, weights[:, :, None], 0).sum(axis=1, dtype=np.uint32)
    spacing = np.uint32(2**32 // size)
    points = uniform_below(order * spacing + (bits % spacing)[:, None], ends[:, -1:])
    return (ends[:, :, None] <= points[:, None]).sum(axis=1, dtype=np.int32)


def _move(
    key: Any, plan: PopulationPlan, beta: Array, now: Array, lanes: Array, values: Array
) -> UInt[Array, "variable lane"]:
    model = jax.tree.map(lambda q, ratio: q + unfused(beta * ratio), plan.reference, plan.ratio)
    sweep, count = gibbs.prepare(model, len(lanes)), jnp.asarray(plan.num_sweeps)
    chains = gibbs.init(key, model.structure, lanes, values)
    chains = dataclasses.replace(chains, num_sweeps=now * count.astype(np.uint32))
    settings = jnp.float32(1), jnp.broadcast_to(jnp.asarray(plan.held)[:, None], values.shape)
    if isinstance(model, Ising):
        # Metropolis flips move further than redraws, but alone never randomise a free spin.
        chains = gibbs.steps(key, sweep.searching(jnp.float32(0)), chains, *settings, count - 1)
        return gibbs.step(key, sweep, chains, *settings).by_variable
    return gibbs.steps(key, sweep, chains, *settings, count).by_variable
