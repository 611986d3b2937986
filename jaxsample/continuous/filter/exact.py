"""The exact filter, for the models that have one: the forward algorithm over Kalman filters.

A *case* is one joint state of a step's discrete variables and of those that it reads from the step
before. Given a case, the continuous variables are normal. Each is kept as a mean and its loadings
on independent standard normals, a square root of the covariance, so a vague prior loses no digits.

The next step needs only the carried variables. If the cases that agree on the discrete ones also
agree on the law of the continuous ones, they merge with no loss. That covers linear-Gaussian and
hidden Markov models, known regimes and fixed ones. Otherwise the log-likelihood becomes NaN.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax, nn
from jax.tree import static
from jaxtyping import Float, Float64, Int, Int32

from jaxsample.continuous.conditioning import ROUNDING
from jaxsample.continuous.dynamic import DynamicNet
from jaxsample.continuous.filter.particles import Info, Summary
from jaxsample.continuous.kernel import standard_normal
from jaxsample.continuous.network import HybridNet
from jaxsample.continuous.nodes import Functions
from jaxsample.core.bits import Purpose, derive, threefry
from jaxsample.core.indexing import at, repeat

_MOST_WORK = 2**17
"""The numbers that a step may handle, which take about a millisecond."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ExactPlan:
    """The cases of both slices, by their *target*: the joint state of the discrete variables that
    they hand on. Given a case, x_t = intercepts + slopes x_{t-1} + loadings noise."""

    sources: Int[Array, "target case"]
    """The target of the step before from which each case follows."""
    log_first: Float[Array, "target case"]
    log_later: Float[Array, "target case"]
    """Each case's log probability at time 0, and later given its source."""
    codes: Int[Array, "target case discrete"]
    intercepts: Float[Array, "target case continuous"]
    slopes: Float[Array, "target case continuous carried"]
    loadings: Float[Array, "target case continuous continuous"]
    sizes: tuple[int, ...] = static()
    carried: tuple[int, ...] = static()
    """The positions, among the continuous variables, of those that the next step reads."""

    @property
    def discrete(self) -> np.ndarray:
        return np.flatnonzero(self.sizes)

    @property
    def continuous(self) -> np.ndarray:
        return np.flatnonzero(np.equal(self.sizes, 0))


class Normal(NamedTuple):
    mean: Float64[Array, "*case variable"]
    loadings: Float64[Array, "*case variable noise"]


class ExactState(NamedTuple):
    time: Int32[Array, ""]
    log_probabilities: Float64[Array, "target case"]
    given_case: Normal
    log_likelihood: Float64[Array, ""]


def init(plan: ExactPlan) -> ExactState:
    """The state before the first observation."""
    mean = jnp.zeros_like(plan.intercepts)
    loadings = jnp.zeros((*mean.shape, len(plan.carried) + mean.shape[-1]))
    logs = jnp.zeros(plan.sources.shape)
    return ExactState(jnp.int32(0), logs, Normal(mean, loadings), jnp.zeros(()))


def step(
    plan: ExactPlan, state: ExactState, observed: Float64[Array, " variable"]
) -> tuple[ExactState, Info]:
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
    state = ExactState(state.time + 1, logs - total, law, state.log_likelihood + total)
    return state, Info(total, jnp.float64(np.inf), jnp.bool_(False))


def summarise(plan: ExactPlan, state: ExactState) -> Summary:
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


def draw(
    key: Any, plan: ExactPlan, state: ExactState, count: int
) -> Float64[Array, "variable draw"]:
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


def _merged(plan: ExactPlan, state: ExactState) -> tuple[Array, Normal, Array]:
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


class _Cases(NamedTuple):
    codes: dict[int, Int[np.ndarray, " case"]]
    logs: Float[np.ndarray, " case"]


def plan_exact(net: DynamicNet) -> ExactPlan | None:
    """None if a node is custom, or the cases are too many."""
    if any(isinstance(n.form, Functions) for n in net.first.conditionals + net.later.conditionals):
        return None
    sizes = net.domain.sizes
    continuous = np.flatnonzero(sizes == 0).tolist()
    stand_ins = {variable: len(net) + k for k, variable in enumerate(net.carried)}
    handed_on = [v for v in net.carried if sizes[v]]
    numbers = [v for v in net.carried if not sizes[v]]
    matrix = len(continuous) * (len(continuous) + len(numbers))
    most = _MOST_WORK // (len(net) + matrix * (1 + len(continuous) // 8))
    shape = sizes[handed_on].tolist()
    if (num_targets := math.prod(shape)) > most:
        return None
    every = np.indices(shape).reshape(len(shape), num_targets)
    before = {stand_ins[v]: codes for v, codes in zip(handed_on, every, strict=True)}
    first = _enumerate(net.first, _Cases({}, np.zeros(1)), most)
    later = _enumerate(net.later, _Cases(before, np.zeros(num_targets)), most)
    if first is None or later is None:
        return None

    def joint_state(cases: _Cases, variables: list[int]) -> np.ndarray:
        states = np.ravel_multi_index([cases.codes[v] for v in variables], shape) if shape else 0
        return np.broadcast_to(states, len(cases.logs))

    targets = np.concatenate([joint_state(cases, handed_on) for cases in (first, later)])
    counts = np.bincount(targets, minlength=num_targets)
    if num_targets * counts.max() > most:
        return None
    order = np.argsort(targets, kind="stable")
    filled = np.arange(counts.max()) < counts[:, None]

    def by_target(of_first: np.ndarray, of_later: np.ndarray, blank: float = 0) -> Any:
        table = np.full(filled.shape + of_later.shape[1:], blank, of_later.dtype)
        table[filled] = np.concatenate([of_first, of_later])[order]
        return table

    def codes(cases: _Cases) -> np.ndarray:
        columns = [cases.codes[v] for v in np.flatnonzero(sizes).tolist()]
        return np.array(columns, np.int32).reshape(len(columns), len(cases.logs)).T

    inputs = [stand_ins[v] for v in numbers]
    solved = by_target(
        _solve(net.first, first, continuous, inputs), _solve(net.later, later, continuous, inputs)
    )
    return ExactPlan(
        sources=by_target(np.zeros(len(first.logs), int), joint_state(later, list(before))),
        log_first=by_target(first.logs, later.logs - np.inf, -np.inf),
        log_later=by_target(first.logs - np.inf, later.logs, -np.inf),
        codes=by_target(codes(first), codes(later)),
        intercepts=solved[..., 0],
        slopes=solved[..., 1 : 1 + len(inputs)],
        loadings=solved[..., 1 + len(inputs) :],
        sizes=tuple(sizes.tolist()),
        carried=tuple(map(continuous.index, numbers)),
    )


def _enumerate(net: HybridNet, cases: _Cases, most: int) -> _Cases | None:
    """Extend some cases by every possible state of the other tables, unless that gives too many."""
    for node in net.conditionals:
        if node.form == "table" and node.variable not in cases.codes:
            if len(cases.logs) * node.table.shape[-1] > 64 * most:
                return None
            rows = node.table[tuple(cases.codes[v] for v in node.given)]
            rows = np.broadcast_to(rows, (len(cases.logs), rows.shape[-1]))
            old, states = np.nonzero(rows)
            if len(old) > most:
                return None
            codes = {v: column[old] for v, column in cases.codes.items()} | {node.variable: states}
            cases = _Cases(codes, cases.logs[old] + np.log(rows[old, states]))
    return cases


def _solve(
    net: HybridNet, cases: _Cases, continuous: list[int], inputs: list[int]
) -> Float[np.ndarray, "case continuous term"]:
    """Each continuous variable's coefficients of 1, of the `inputs` and of each one's noise."""
    one, *units = np.eye(1 + len(inputs) + len(continuous))
    terms: dict[int, Any] = dict(zip([*inputs, *continuous], units, strict=True))
    solved = np.zeros((len(cases.logs), len(continuous), len(one)))
    for node in (node for node in net.conditionals if node.variable in continuous):
        row = node.table[tuple(cases.codes[v] for v in node.given)]
        parts = one, *(terms[v] for v in (node.variable, *node.inputs))
        terms[node.variable] = sum(row[..., k, None] * part for k, part in enumerate(parts))
        solved[:, continuous.index(node.variable)] = terms[node.variable]
    return solved
