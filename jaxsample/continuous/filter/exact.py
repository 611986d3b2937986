"""The exact filter, for the models that have one: the forward algorithm over Kalman filters.

A *case* is one joint state of a step's discrete variables and of those that it reads from the step
before. Given a case, the continuous variables are normal. Each is kept as a mean and its loadings
on independent standard normals, a square root of the covariance, so a vague prior loses no digits.

The next step needs only the carried variables. If the cases that agree on the discrete ones also
agree on the law of the continuous ones, they merge with no loss. That covers linear-Gaussian and
hidden Markov models, known regimes and fixed ones. Otherwise the log-likelihood becomes NaN.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax, nn
from jaxtyping import Float64, Int32

from jaxsample.continuous.conditioning import ROUNDING
from jaxsample.continuous.filter.cases import ExactPlan
from jaxsample.continuous.filter.particles import Info, Summary
from jaxsample.continuous.kernel import standard_normal
from jaxsample.core.bits import Purpose, derive, threefry
from jaxsample.core.indexing import at, repeat


class Normal(NamedTuple):
    mean: Float64[Array, "*case variable"]
    loadings: Float64[Array, "*case variable noise"]


class State(NamedTuple):
    time: Int32[Array, ""]
    log_probabilities: Float64[Array, "target case"]
    given_case: Normal
    log_likelihood: Float64[Array, ""]


def init(plan: ExactPlan) -> State:
    """The state before the first observation."""
    mean = jnp.zeros_like(plan.intercepts)
    loadings = jnp.zeros((*mean.shape, len(plan.carried) + mean.shape[-1]))
    logs = jnp.zeros(plan.sources.shape)
    return State(jnp.int32(0), logs, Normal(mean, loadings), jnp.zeros(()))


def step(
    plan: ExactPlan, state: State, observed: Float64[Array, " variable"]
) -> tuple[State, Info]:
    """Take in one time step, with NaN for what was not observed."""
    log_before, before, is_lossless = _merged(plan, state)
    logs = jnp.where(state.time == 0, plan.log_first, log_before[plan.sources] + plan.log_later)
    codes, numbers = observed[plan.discrete], observed[plan.continuous]
    logs = jnp.where((jnp.isnan(codes) | (plan.codes == codes)).all(axis=-1), logs, -np.inf)

    mean, loadings = (part[plan.sources][:, :, None] for part in before)
    inherited = (plan.slopes[..., None] * loadings).sum(axis=-2)
    law = Normal(
        plan.intercepts + (plan.slopes * mean).sum(axis=-1),
        jnp.concatenate([inherited, plan.loadings], axis=-1),
    )

    def observe(variable: Array, carry: tuple[Normal, Array]) -> tuple[Normal, Array]:
        value = at(numbers, variable)
        return lax.cond(jnp.isnan(value), lambda: carry, lambda: _given(*carry, variable, value))

    if len(numbers):
        law, logs = repeat(len(numbers), observe, (law, logs))
    total = jnp.where(is_lossless, nn.logsumexp(logs), np.nan)
    state = State(state.time + 1, logs - total, law, state.log_likelihood + total)
    return state, Info(total, jnp.float64(np.inf), jnp.bool_(False))


def summarise(plan: ExactPlan, state: State) -> Summary:
    """The filtered moments."""
    weights, (means, loadings) = jnp.exp(state.log_probabilities)[..., None], state.given_case
    mean = (weights * means).sum(axis=(0, 1))
    spreads = jnp.square(loadings).sum(axis=-1) + jnp.square(means - mean)
    sizes = np.array(plan.sizes)[plan.discrete]
    cells = plan.codes + np.cumsum(sizes) - sizes
    shares = jnp.zeros(sizes.sum()).at[cells].add(jnp.broadcast_to(weights, cells.shape))
    mean, shares = jnp.concatenate([mean, shares]), jnp.minimum(shares, 1)
    variance = jnp.concatenate([(weights * spreads).sum(axis=(0, 1)), shares * (1 - shares)])
    return Summary(mean, variance, ROUNDING**2 * (variance + ROUNDING**0.5 * mean**2 + ROUNDING))


def draw(key: Any, plan: ExactPlan, state: State, count: int) -> Float64[Array, "variable draw"]:
    """Independent draws of the latest step."""
    seed, lanes = derive(key, Purpose.FORWARD), jnp.arange(count, dtype=jnp.uint32)
    running = jnp.cumsum(jnp.exp(state.log_probabilities).ravel())
    points = (threefry(derive(key, Purpose.RESAMPLE), lanes, jnp.uint32(0))[0] + 0.5) * 2.0**-32
    cases = jnp.searchsorted(running, points * running[-1])
    codes, mean, loadings = (
        part.reshape(len(running), *part.shape[2:]).T for part in (plan.codes, *state.given_case)
    )

    def add_noise(noise: Array, numbers: Array) -> Array:
        normal = standard_normal(threefry(seed, lanes, noise.astype(jnp.uint32)))
        return numbers + at(loadings, noise)[:, cases] * normal

    numbers = repeat(len(loadings), add_noise, mean[:, cases]) if len(mean) else mean[:, cases]
    order = np.argsort(np.concatenate([plan.discrete, plan.continuous]))
    return jnp.concatenate([codes[:, cases], numbers])[order]


def _given(law: Normal, logs: Array, variable: Array, value: Array) -> tuple[Normal, Array]:
    """Kalman's update for one number, and the cases' log weights with its density."""
    sd, gain, rest = _split(law.loadings, variable)
    sd = jnp.where(sd > 0, sd, 1)  # in the cases of the other slice, which have no weight
    score = (value - law.mean[..., variable]) / sd
    mean = jnp.where(
        jnp.arange(law.mean.shape[-1]) == variable, value, law.mean + gain * score[..., None]
    )
    return Normal(mean, rest), logs - 0.5 * jnp.square(score) - jnp.log(sd * np.sqrt(2 * np.pi))


def _split(loadings: Array, variable: Array) -> tuple[Array, Array, Array]:
    """A step of Gram-Schmidt: a variable's sd, all loadings on its noise, and what is left."""
    own = loadings[..., variable, None, :]
    sd = jnp.sqrt(jnp.square(own).sum(axis=-1, keepdims=True))
    direction = own / jnp.where(sd > 0, sd, 1)
    along = (loadings * direction).sum(axis=-1, keepdims=True)
    is_own = (jnp.arange(loadings.shape[-2]) == variable)[:, None]
    return sd[..., 0, 0], along[..., 0], jnp.where(is_own, 0, loadings - along * direction)


def _merged(plan: ExactPlan, state: State) -> tuple[Array, Normal, Array]:
    """For each target, its log probability and its law of the carried continuous variables; and
    whether all its cases have that law."""
    logs = state.log_probabilities
    means, loadings = (part[:, :, np.array(plan.carried, int)] for part in state.given_case)
    best = jnp.arange(len(logs)), logs.argmax(axis=1)

    def agree(values: Array, scale: Array) -> Array:
        close = jnp.abs(values - values[best][:, None]) <= ROUNDING * scale
        return (close.all(axis=range(2, close.ndim)) | (logs == -np.inf)).all()

    sds = jnp.sqrt(jnp.square(loadings).sum(axis=-1))
    is_lossless = agree(means, sds + jnp.abs(means)) & agree(loadings, sds[..., None])
    root = loadings[best]
    if plan.carried:  # as few noises as variables, so that they do not pile up

        def next_column(rest: Array, variable: Array) -> tuple[Array, Array]:
            _, column, rest = _split(rest, variable)
            return rest, column

        root = jnp.moveaxis(lax.scan(next_column, root, jnp.arange(len(plan.carried)))[1], 0, -1)
    square = root[..., : len(plan.carried)]
    return nn.logsumexp(logs, axis=1), Normal(means[best], square), is_lossless
