"""Forward sampling and likelihood weighting for networks with continuous or custom nodes.

One loop visits the nodes in order. A node that is observed keeps its value and weighs the draw by
its density; any other is drawn. Each form of node is compiled once, however many nodes have it.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float, Float32, Int, Shaped, UInt32

from jaxsample.continuous.nodes import Form, Functions
from jaxsample.continuous.plan import HybridPlan
from jaxsample.core.bits import Purpose, Seed, derive, threefry
from jaxsample.core.categorical import search
from jaxsample.core.errors import ArgumentError
from jaxsample.core.indexing import at, put, repeat, stored, take
from jaxsample.core.tracing import numpy_promotion
from jaxsample.networks.independent.forward import as_lanes
from jaxsample.networks.sweep.kernel import locate

_LOG_PEAK, _INTERCEPT, _SD, _SLOPES = range(4)
_SINE_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)]


class HybridDraws(NamedTuple):
    values: Shaped[Array, "*draw variable"]
    """Numbers, and the codes of discrete variables."""
    log_weights: Float[Array, " *draw"]
    """NaN where a value or a density is not a number; the variable at fault is then not finite."""


@numpy_promotion()
def sample(
    key: Any,
    plan: HybridPlan,
    draws: Int[ArrayLike, " *draw"],
    observed: Float[ArrayLike, " variable"] | None = None,
) -> HybridDraws:
    """The draws with the given numbers, such as `jnp.arange(n)`, in JAX's default precision.

    `observed` is as `net.encode(evidence)` gives it: NaN for each variable that is to be drawn.
    """
    lanes, shape = as_lanes(draws), jnp.shape(draws)
    start = empty_values(plan, len(lanes)), jnp.zeros(len(lanes))
    nodes = 0, jnp.size(plan.variables)
    values, logs = visit(derive(key, Purpose.FORWARD), plan, nodes, lanes, observed, *start)
    named = values[: plan.num_variables].T
    return HybridDraws(named.reshape(*shape, plan.num_variables), logs.reshape(shape))


def empty_values(plan: HybridPlan, num_lanes: int) -> Shaped[Array, "row lane"]:
    return jnp.zeros((plan.num_rows, num_lanes), jnp.int32 if plan.is_discrete else float)


def visit(
    seed: Seed,
    plan: HybridPlan,
    nodes: tuple[Any, Any],
    lanes: UInt32[Array, " lane"],
    observed: Float[ArrayLike, " variable"] | None,
    values: Shaped[Array, "row lane"],
    log_weights: Float[Array, " lane"],
) -> tuple[Shaped[Array, "row lane"], Float[Array, " lane"]]:
    """Draw or weigh each node from `nodes[0]` up to `nodes[1]`."""
    if observed is not None:
        if jnp.shape(observed) != (plan.num_variables,):
            raise ArgumentError(
                f"The observed values must have shape ({plan.num_variables},), with NaN for the "
                f"unobserved variables, not shape {jnp.shape(observed)}."
            )
        spare = (0, plan.num_rows - plan.num_variables)
        observed = jnp.pad(jnp.asarray(observed, float), spare, constant_values=np.nan)

    def update(turn: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        values, log_weights = carry
        node = _Node(seed, plan, nodes[0] + turn, lanes, values)
        branch = at(plan.forms, node.number)
        branches = [functools.partial(_draw, node, form) for form in plan.distinct_forms]
        if observed is not None:
            value = at(observed, node.variable)
            branch += jnp.where(jnp.isnan(value), 0, len(branches))
            branches += [functools.partial(_hold, node, f, value) for f in plan.distinct_forms]
        row, log_weights = lax.switch(branch, branches, log_weights)
        return put(values, node.variable, row[None]), log_weights

    return repeat(nodes[1] - nodes[0], update, (values, log_weights))


def standard_normal(words: Seed) -> Float32[Array, "..."]:
    """Box and Muller's transform. It reaches 6.7 standard deviations.

    XLA calls the C library for each sine, at five times the cost of all the rest.
    """
    first, second = ((word.astype(jnp.float32) + 0.5) * 2.0**-32 for word in words)
    angle = math.pi * (second - 0.5)
    series = functools.reduce(lambda rest, term: term + angle * angle * rest, _SINE_SERIES[::-1])
    return jnp.sqrt(jnp.abs(2 * jnp.log(first))) * angle * series


class _Node(NamedTuple):
    """One node, in every lane."""

    seed: Seed
    plan: HybridPlan
    number: Array
    lanes: Array
    values: Array

    @property
    def variable(self) -> Array:
        return at(self.plan.variables, self.number)

    def random_words(self) -> Seed:
        return threefry(self.seed, self.lanes, self.variable.astype(jnp.uint32))

    def row(self) -> Array:
        """Where the parameters start that the discrete parents choose."""
        return locate(self.plan.lookups, self.number, self.values)[0]

    def input(self, position: Any) -> Array:
        first = at(self.plan.first_input, self.number)
        return at(self.values, at(self.plan.inputs, first + position))

    def arguments(self, functions: Functions) -> list[Array]:
        kinds = enumerate(functions.discrete_parents)
        return [self.input(k).astype(jnp.int32 if discrete else float) for k, discrete in kinds]

    def gaussian_row(self) -> Array:
        return self.row() if self.plan.switching else at(self.plan.lookups.offsets, self.number)[0]

    def plus_mean(self, row: Array, start: ArrayLike) -> Array:
        """`start` plus a Gaussian's mean. The loop also keeps XLA from computing `start` twice."""
        plan = self.plan
        return repeat(
            at(plan.first_input, self.number + 1) - at(plan.first_input, self.number),
            lambda k, total: total + take(plan.parameters, row + _SLOPES + k) * self.input(k),
            jnp.broadcast_to(start + take(plan.parameters, row + _INTERCEPT), self.lanes.shape),
        )


def _draw(node: _Node, form: Form, log_weights: Array) -> tuple[Array, Array]:
    plan = node.plan
    if form == "table":
        row, size = node.row(), at(plan.num_states, node.number)
        code = search(
            node.random_words()[0], plan.lookups.entries, row, size, 32 - lax.clz(size - 1)
        )
        if plan.corrections is not None:
            log_weights += take(plan.corrections, row + code)
        return code.astype(node.values.dtype), log_weights
    if form == "gaussian":
        row = node.gaussian_row()
        noise = take(plan.parameters, row + _SD) * standard_normal(node.random_words())
        value = node.plus_mean(row, noise)
        return value, jnp.where(jnp.isfinite(value), log_weights, np.nan)
    return _vetted(_custom_draw(node, form), 0.0, log_weights)


def _hold(node: _Node, form: Form, value: Array, log_weights: Array) -> tuple[Array, Array]:
    held = jnp.broadcast_to(value, node.lanes.shape)
    if form == "table":
        code = jnp.clip(value.astype(jnp.int32), 0, at(node.plan.num_states, node.number) - 1)
        logs = jnp.where(code == value, take(node.plan.parameters, node.row() + code), np.nan)
        return jnp.full_like(node.values[0], code), log_weights + logs
    if form == "gaussian":
        row = node.gaussian_row()
        log_peak, sd = (take(node.plan.parameters, row + column) for column in (_LOG_PEAK, _SD))
        squares = jnp.square(node.plus_mean(row, -value) / sd)
        return held, log_weights + log_peak - 0.5 * jnp.fmin(squares, np.inf)  # NaN is overflow
    if form.log_density is not None:
        argument = held.astype(jnp.int32) if form.num_states else held
        logs = in_lanes(form.log_density, argument, *node.arguments(form))
    elif form.num_states:  # with no density, a draw lives if it comes out as observed
        logs = jnp.where((held := _custom_draw(node, form)) == value, 0, -np.inf)
    else:
        logs = jnp.full_like(held, np.nan)
    return _vetted(held, logs, log_weights)


def _custom_draw(node: _Node, functions: Functions) -> Array:
    def draw() -> Array:
        keys = jax.random.wrap_key_data(jnp.stack(node.random_words(), -1), impl="threefry2x32")
        return in_lanes(functions.sample, keys, *node.arguments(functions))

    # The value is used twice, and a CPU would repeat part of the user's function for each use.
    value = draw() if node.plan.lookups.unroll else stored(node.number >= 0, draw)
    if functions.num_states:
        return jnp.where((value >= 0) & (value < functions.num_states), value, np.nan)
    return value


def _vetted(value: Array, logs: ArrayLike, log_weights: Array) -> tuple[Array, Array]:
    """Mark a fault with NaN, except in a draw of weight 0, where a node need not be defined."""
    sound, dead = jnp.isfinite(value) & (jnp.asarray(logs) < np.inf), log_weights == -np.inf
    return (
        jnp.where(sound, value, jnp.where(dead, 0, np.nan)),
        jnp.where(sound, log_weights + logs, jnp.where(dead, -np.inf, np.nan)),
    )


def in_lanes(function: Callable[..., Any], *arguments: Array) -> Array:
    return jax.vmap(lambda *one: jnp.asarray(function(*one)).astype(float))(*arguments)
