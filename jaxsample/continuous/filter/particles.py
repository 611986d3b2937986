"""The bootstrap particle filter: resample when the weights are uneven, propagate, and weigh.

The kernel needs 64-bit numbers: call it inside `with jax.enable_x64():`.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Bool, Float64, Int32, Shaped

from jaxsample.continuous import kernel as hybrid
from jaxsample.continuous.filter import resampling
from jaxsample.continuous.filter.resampling import Families
from jaxsample.continuous.plan import FilterPlan
from jaxsample.core.bits import Purpose, derive
from jaxsample.core.checks import require_count
from jaxsample.core.errors import ArgumentError
from jaxsample.core.indexing import at, put, take

MOST_PARTICLES = 2**24
NUM_BLOCKS = 16
"""Errors come from the spread between so many runs of neighbouring particles."""

_FULL_MASS = 2**30
_SQUARE_SHIFT = 11  # so that the squares of `MOST_PARTICLES` masses sum within 63 bits


class State(NamedTuple):
    time: Int32[Array, ""]
    """How many steps have been taken."""
    values: Shaped[Array, "row particle"]
    """The first rows are the variables, in order."""
    log_weights: Float64[Array, " particle"]
    masses: Int32[Array, " particle"]
    """The weights as integers, of which the largest is 2^30."""
    ess: Float64[Array, ""]
    log_unit: Float64[Array, ""]
    """The log of the mean weight at each resampling so far, summed."""
    log_likelihood: Float64[Array, ""]
    """Of the observations so far: -inf once every particle has died, and NaN after a NaN."""
    families: Families


class Info(NamedTuple):
    log_likelihood: Float64[Array, ""]
    """Of this step's observations, given the earlier ones."""
    ess: Float64[Array, ""]
    resampled: Bool[Array, ""]
    """Whether the step began by resampling."""


class Summary(NamedTuple):
    """The features are the continuous variables, and then an indicator of each discrete state."""

    mean: Float64[Array, " feature"]
    variance: Float64[Array, " feature"]
    squared_error: Float64[Array, " feature"]


def init(plan: FilterPlan, num_particles: int) -> State:
    """The state before the first observation."""
    if jnp.zeros(()).dtype != jnp.float64:
        raise ArgumentError("The filter's kernel must run inside `with jax.enable_x64():`.")
    count = require_count("num_particles", num_particles, least=NUM_BLOCKS, most=MOST_PARTICLES)
    return State(
        time=jnp.int32(0),
        values=hybrid.empty_values(plan.slices, count),
        log_weights=jnp.zeros(count),
        masses=jnp.full(count, _FULL_MASS, jnp.int32),
        ess=jnp.float64(count),
        log_unit=jnp.zeros(()),
        log_likelihood=jnp.zeros(()),
        families=Families.found(count),
    )


def step(
    key: Any,
    plan: FilterPlan,
    state: State,
    observed: Float64[ArrayLike, " variable"],
    resample_below: ArrayLike = 0.5,
) -> tuple[State, Info]:
    """Take in one time step, with NaN for what was not observed. Pass the same key every time."""
    count, time = len(state.masses), state.time.astype(jnp.uint32)
    carried = jnp.asarray(plan.carried)
    word, _ = derive(key, Purpose.RESAMPLE, time)

    def resample() -> tuple[Array, Array, Array, Families]:
        running = resampling.running_sum(state.masses, jnp.int64)
        ends = resampling.offspring_ends(word, running)
        # By flat index: XLA would transpose the rows to gather along their last axis.
        places = carried.astype(jnp.int64)[:, None] * count + resampling.ancestors(ends)
        families = state.families.weighed(running).inherited(ends)
        return take(state.values.ravel(), places), jnp.zeros(count), state.log_likelihood, families

    def keep() -> tuple[Array, Array, Array, Families]:
        return take(state.values, carried), state.log_weights, state.log_unit, state.families

    uneven = state.ess < count * jnp.asarray(resample_below)
    previous, log_weights, log_unit, families = lax.cond(uneven, resample, keep)
    is_first, num_nodes = state.time == 0, jnp.size(plan.slices.variables)
    values, log_weights = hybrid.visit(
        derive(key, Purpose.FORWARD, time),
        plan.slices,
        (jnp.where(is_first, 0, plan.num_first), jnp.where(is_first, plan.num_first, num_nodes)),
        jnp.arange(count, dtype=jnp.uint32),
        observed,
        put(state.values, len(plan.sizes), previous),
        log_weights,
    )
    masses, ess, log_mean = _weigh(log_weights)
    log_likelihood = log_unit + log_mean
    return (
        State(state.time + 1, values, log_weights, masses, ess, log_unit, log_likelihood, families),
        Info(log_likelihood - state.log_likelihood, ess, uneven),
    )


def log_likelihood_variance(state: State) -> Float64[Array, ""]:
    """An estimate of the variance of `state.log_likelihood`."""
    return state.families.weighed(resampling.running_sum(state.masses, jnp.int64)).variance


def summarise(plan: FilterPlan, state: State) -> Summary:
    """The filtered moments, and the squared errors of the means."""
    sizes, count = np.array(plan.sizes), len(state.masses)
    length = -(-count // NUM_BLOCKS)

    def in_blocks(rows: Array) -> Array:
        padding = [(0, 0)] * (rows.ndim - 1) + [(0, length * NUM_BLOCKS - count)]
        return jnp.pad(rows, padding).reshape(*rows.shape[:-1], NUM_BLOCKS, length)

    weights = in_blocks(state.masses).astype(float)
    shares = weights.sum(axis=-1)
    total = shares.sum()
    heaviest = jnp.where(state.masses == _FULL_MASS, jnp.arange(count, dtype=jnp.int32), 0).max()

    def moments(variable: Array) -> tuple[Array, Array, Array]:
        """About one particle's value, to keep the digits of a narrow distribution far from 0."""
        numbers = at(state.values, variable).astype(float)
        offsets = in_blocks(numbers - (origin := at(numbers, heaviest)))
        weighted = weights * offsets
        return origin, weighted.sum(axis=-1), (weighted * offsets).sum(axis=-1)

    origin, sums, squares = lax.map(moments, np.flatnonzero(sizes == 0))

    codes = in_blocks(take(state.values, jnp.asarray(np.flatnonzero(sizes))).astype(jnp.int32))
    states = codes + (np.cumsum(sizes) - sizes)[sizes > 0, None, None]
    cells = states * NUM_BLOCKS + np.arange(NUM_BLOCKS)[:, None]
    hits = jnp.zeros(sizes.sum() * NUM_BLOCKS).at[cells].add(weights).reshape(-1, NUM_BLOCKS)

    sums, squares = jnp.concatenate([sums, hits]), jnp.concatenate([squares, hits]).sum(axis=1)
    mean = sums.sum(axis=1) / total
    return Summary(
        mean=mean + jnp.pad(origin, (0, sizes.sum())),
        variance=jnp.maximum(squares / total - mean**2, 0),
        squared_error=squared_error(sums / total, shares / total),
    )


def squared_error(sums: Any, shares: Any) -> Any:
    """Of a weighted mean, from each block's weighted sum and weight along the last axis."""
    deviations = sums - sums.sum(axis=-1, keepdims=True) * shares
    return (deviations**2).sum(axis=-1) * NUM_BLOCKS / (NUM_BLOCKS - 3)  # Student's t's variance


def _weigh(log_weights: Float64[Array, " particle"]) -> tuple[Array, Array, Array]:
    """The masses, their effective sample size, and the log of the mean weight."""
    peak = log_weights.max()
    ratios = jnp.exp((log_weights - peak).astype(jnp.float32))
    masses = (ratios * _FULL_MASS + 0.5).astype(jnp.int32)
    wide, faults = masses.astype(jnp.int64), jnp.isnan(log_weights).astype(jnp.int64)
    sums = _sums(wide, jnp.square(wide >> _SQUARE_SHIFT), faults)
    total, squares, num_faults = (part.astype(jnp.float64) for part in sums)
    ess = jnp.square(total / 2.0**_SQUARE_SHIFT) / squares
    log_mean = peak + jnp.log(total / float(len(masses) * _FULL_MASS))
    return masses, ess, jnp.where(num_faults > 0, np.nan, log_mean)


def _sums(*terms: Array) -> tuple[Array, ...]:
    """Sums along the last axis. XLA makes them in one pass only if they are one reduction."""
    zeros = tuple(np.zeros((), term.dtype) for term in terms)
    return lax.reduce(terms, zeros, lambda a, b: tuple(map(jnp.add, a, b)), [terms[0].ndim - 1])
