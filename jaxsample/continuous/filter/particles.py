"""The bootstrap particle filter: resample when the weights are uneven, propagate, and weigh.

The kernel needs 64-bit numbers: call it inside `with jax.enable_x64():`.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax, ops
from jax.typing import ArrayLike
from jaxtyping import Bool, Float64, Int32, Shaped

from jaxsample.continuous.filter import resampling
from jaxsample.continuous.filter.degeneracy import Degeneracy
from jaxsample.continuous.filter.resampling import Lineages
from jaxsample.continuous.kernel import empty_values, visit
from jaxsample.continuous.plan import FilterPlan
from jaxsample.core.bits import Purpose, derive
from jaxsample.core.checks import require_count
from jaxsample.core.errors import ArgumentError
from jaxsample.core.indexing import at, put, take
from jaxsample.core.tracing import numpy_promotion
from jaxsample.runtime.xla import as_one_kernel

MOST_PARTICLES = 2**24
NUM_BLOCKS = 16
"""Errors come from the spread between so many runs of neighbouring particles."""

_KEPT_ALIVE = 0.1
"""The share of the particles that resampling may spend on keeping unlikely states alive."""
_PARTICLES_PREVIEWED = 2**11
_MOST_FOR_ONE_CORE = 2**15
"""With so few particles, handing each operation to a thread costs more than it saves."""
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
    lineages: Lineages
    degeneracy: Degeneracy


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


class _Inherited(NamedTuple):
    """What resampling renews, beside the values."""

    log_weights: Array
    log_unit: Array
    lineages: Lineages
    degeneracy: Degeneracy


def init(key: Any = None, plan: Any = None, num_particles: Any = None) -> State:
    """The state before the first observation. It draws nothing, so the key may be left out."""
    if isinstance(key, FilterPlan):
        plan, num_particles = key, num_particles if plan is None else plan
    if jnp.zeros(()).dtype != jnp.float64:
        raise ArgumentError("The filter's kernel must run inside `with jax.enable_x64():`.")
    count = require_count("num_particles", num_particles, least=NUM_BLOCKS, most=MOST_PARTICLES)
    return State(
        time=jnp.int32(0),
        values=empty_values(plan.slices, count),
        log_weights=jnp.zeros(count),
        masses=jnp.full(count, _FULL_MASS, jnp.int32),
        ess=jnp.float64(count),
        log_unit=jnp.zeros(()),
        log_likelihood=jnp.zeros(()),
        lineages=Lineages.found(count),
        degeneracy=Degeneracy.none(len(plan.drifting)),
    )


@numpy_promotion()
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

    def resample() -> tuple[Array, _Inherited]:
        masses, log_unit, boosts = _boosted(plan, state)
        running = resampling.running_sum(masses, jnp.int64)
        ends = resampling.offspring_ends(word, running)
        ancestors = resampling.ancestors(ends)
        # By flat index: XLA would transpose the rows to gather along their last axis.
        places = carried.astype(jnp.int64)[:, None] * count + ancestors
        return take(state.values.ravel(), places), _Inherited(
            -take(boosts, ancestors) if plan.kept_alive else jnp.zeros(count),
            log_unit,
            state.lineages.weighed(running).inherited(ends),
            degeneracy(plan, state),
        )

    def keep() -> tuple[Array, _Inherited]:
        kept = _Inherited(state.log_weights, state.log_unit, state.lineages, state.degeneracy)
        return take(state.values, carried), kept

    uneven = state.ess < count * jnp.asarray(resample_below)
    previous, (log_weights, log_unit, *lineage) = lax.cond(uneven, resample, keep)
    is_first, num_nodes = state.time == 0, jnp.size(plan.slices.variables)
    is_brief = count <= _MOST_FOR_ONE_CORE and not plan.slices.is_custom
    values = put(state.values, len(plan.sizes), previous)
    values, log_weights = (as_one_kernel(visit, in_place=values) if is_brief else visit)(
        derive(key, Purpose.FORWARD, time),
        plan.slices,
        (jnp.where(is_first, 0, plan.num_first), jnp.where(is_first, plan.num_first, num_nodes)),
        jnp.arange(count, dtype=jnp.uint32),
        observed,
        values,
        log_weights,
    )
    weigh = as_one_kernel(_weigh) if count <= _MOST_FOR_ONE_CORE else _weigh
    masses, ess, log_mean = weigh(log_weights)
    log_likelihood = log_unit + log_mean
    return (
        State(state.time + 1, values, log_weights, masses, ess, log_unit, log_likelihood, *lineage),
        Info(log_likelihood - state.log_likelihood, ess, uneven),
    )


def log_likelihood_variance(state: State) -> Float64[Array, ""]:
    """An estimate of the variance of `state.log_likelihood`."""
    return state.lineages.weighed(resampling.running_sum(state.masses, jnp.int64)).variance


def degeneracy(plan: FilterPlan, state: State) -> Degeneracy:
    """`state.degeneracy`, with what the weights have done since the last resampling."""
    if not plan.drifting:
        return state.degeneracy
    variables = np.array(plan.drifting)
    origin, spread = _preview(state.values, variables)
    shift, variance, error = _moments(*_block_sums(state.values, state.masses, variables, origin))
    return state.degeneracy.updated(
        shift=shift,
        variances=(spread, variance),
        between=error * (NUM_BLOCKS - 3),
        ess=state.ess,
        count=len(state.masses),
    )


@numpy_promotion()
def summarise(plan: FilterPlan, state: State) -> Summary:
    """The filtered moments, and the squared errors of the means."""
    sizes, weights = np.array(plan.sizes), _in_blocks(state.masses).astype(float)
    continuous, numbers = np.flatnonzero(sizes == 0), jnp.arange(len(state.masses), dtype=jnp.int32)
    heaviest = jnp.where(state.masses == _FULL_MASS, numbers, 0).max()
    origin = state.values[continuous, heaviest].astype(float)
    sums, squares, _ = _block_sums(state.values, state.masses, continuous, origin)

    codes = _in_blocks(take(state.values, jnp.asarray(np.flatnonzero(sizes))).astype(jnp.int32))
    states = codes + (np.cumsum(sizes) - sizes)[sizes > 0, None, None]
    cells = states * NUM_BLOCKS + np.arange(NUM_BLOCKS)[:, None]
    hits = jnp.zeros(sizes.sum() * NUM_BLOCKS).at[cells].add(weights).reshape(-1, NUM_BLOCKS)

    sums, squares = jnp.concatenate([sums, hits]), jnp.concatenate([squares, hits])
    mean, variance, error = _moments(sums, squares, weights.sum(axis=-1))
    return Summary(mean + jnp.pad(origin, (0, sizes.sum())), variance, error)


def _in_blocks(rows: Array) -> Array:
    length = -(-rows.shape[-1] // NUM_BLOCKS)
    padding = [(0, 0)] * (rows.ndim - 1) + [(0, length * NUM_BLOCKS - rows.shape[-1])]
    return jnp.pad(rows, padding).reshape(*rows.shape[:-1], NUM_BLOCKS, length)


@as_one_kernel
def _preview(values: Array, variables: np.ndarray) -> tuple[Array, Array]:
    """Each variable's mean and variance before the weights, from evenly spaced particles."""
    some = values[:, :: -(-values.shape[1] // _PARTICLES_PREVIEWED)][variables]
    offsets = some - some[:, :1]
    mean, square = (total / some.shape[1] for total in _sums(offsets, jnp.square(offsets)))
    return some[:, 0] + mean, jnp.maximum(square - jnp.square(mean), 0)


@as_one_kernel
def _block_sums(
    values: Array, masses: Array, variables: np.ndarray, origins: Array
) -> tuple[Array, Array, Array]:
    """For each variable and block, the weighted sums of offsets, of their squares, and of 1.

    Offsets from a nearby origin keep the digits of a narrow law far from 0.
    """

    def sums(own: tuple[Array, Array]) -> tuple[Array, ...]:
        weights, offsets = _in_blocks(masses).astype(float), _in_blocks(at(values, own[0]) - own[1])
        return _sums(weights * offsets, weights * offsets * offsets, weights)

    return lax.map(sums, (variables, origins))


def _moments(sums: Array, squares: Array, shares: Array) -> tuple[Array, Array, Array]:
    """Means, variances and the means' squared errors, from the blocks' sums and weights."""
    total = shares.sum(axis=-1)
    mean = sums.sum(axis=1) / total
    deviations = (sums - mean[:, None] * shares) / total[..., None]
    error = jnp.square(deviations).sum(axis=1) * NUM_BLOCKS / (NUM_BLOCKS - 3)  # as in Student's t
    return mean, jnp.maximum(squares.sum(axis=1) / total - mean**2, 0), error


def _boosted(plan: FilterPlan, state: State) -> tuple[Array, Array, Array]:
    """The masses to resample by, the next `log_unit`, and the `_log_boosts` that both include."""

    def plain() -> tuple[Array, Array, Array]:
        return state.masses, state.log_likelihood, jnp.zeros_like(state.log_weights)

    def boosted() -> tuple[Array, Array, Array]:
        boosts = _log_boosts(plan, state)
        masses, _, log_mean = _weigh(state.log_weights + boosts)
        return masses, state.log_unit + log_mean, boosts

    def is_endangered(variable: int) -> Array:
        codes, size = state.values[variable].astype(jnp.int32), plan.sizes[variable]
        totals = ops.segment_sum(state.masses.astype(jnp.int64), codes, size)
        return totals.min() < _least_share(plan, variable) * totals.sum()

    if not plan.kept_alive:
        return plain()
    return lax.cond(jnp.stack([*map(is_endangered, plan.kept_alive)]).any(), boosted, plain)


def _least_share(plan: FilterPlan, variable: int) -> float:
    return _KEPT_ALIVE / (plan.sizes[variable] * len(plan.kept_alive))


def _log_boosts(plan: FilterPlan, state: State) -> Float64[Array, " particle"]:
    """How much more often than by its weight each particle is resampled.

    A discrete state that seldom changes could never come back once its particles were gone. So
    each keeps some offspring however unlikely it has become, and they weigh less to match.
    """
    logs = state.log_weights - (state.log_likelihood - state.log_unit) - np.log(len(state.masses))
    boosts = jnp.zeros_like(logs)
    for variable in plan.kept_alive:
        codes, size = state.values[variable].astype(jnp.int32), plan.sizes[variable]
        peaks = ops.segment_max(logs, codes, size)
        ratios = jnp.exp((logs - take(peaks, codes)).astype(jnp.float32)).astype(float)
        log_shares = peaks + jnp.log(ops.segment_sum(ratios, codes, size))
        floor = np.log(_least_share(plan, variable))
        # A dead state has no share, and a dead particle makes its ratio 0.
        boosts = jnp.maximum(boosts, take(jnp.where(peaks > -np.inf, floor - log_shares, 0), codes))
    return boosts


def _weigh(log_weights: Float64[Array, " particle"]) -> tuple[Array, Array, Array]:
    """The masses, their effective sample size, and the log of the mean weight."""
    peak, has_faults = _peak(log_weights)
    ratios = jnp.exp((log_weights - peak).astype(jnp.float32))
    masses = (ratios * _FULL_MASS + 0.5).astype(jnp.int32)
    total, squares = (part.astype(jnp.float64) for part in _mass_sums(masses))
    ess = jnp.square(total / 2.0**_SQUARE_SHIFT) / squares
    log_mean = peak + jnp.log(total / float(len(masses) * _FULL_MASS))
    return masses, ess, jnp.where(has_faults, np.nan, log_mean)


@as_one_kernel
def _peak(logs: Array) -> tuple[Array, Array]:
    """The largest, and whether any is NaN, in one reduction as for `_sums`."""
    terms, starts = (logs, jnp.isnan(logs).astype(float)), (-np.inf, 0.0)
    peak, fault = lax.reduce(terms, starts, lambda a, b: tuple(map(jnp.maximum, a, b)), [0])
    return peak, fault > 0


@as_one_kernel
def _mass_sums(masses: Array) -> tuple[Array, ...]:
    wide = masses.astype(jnp.int64)
    return _sums(wide, jnp.square(wide >> _SQUARE_SHIFT))


def _sums(*terms: Array) -> tuple[Array, ...]:
    """Sums along the last axis. XLA makes them in one pass only if they are one reduction, and
    in a native routine that pass is vectorised, where a plain `sum` would call a library."""
    zeros = tuple(np.zeros((), term.dtype) for term in terms)
    return lax.reduce(terms, zeros, lambda a, b: tuple(map(jnp.add, a, b)), [terms[0].ndim - 1])
