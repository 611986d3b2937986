"""One node's density and draws on the host, for planning and diagnosis. Parents come as rows."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxsample.continuous.kernel import in_lanes
from jaxsample.continuous.nodes import Conditional, Functions
from jaxsample.models.factors import log
from jaxsample.runtime.xla import compiled

Parents = Float[np.ndarray, "parent draw"]
"""Those in `given`, and then the `inputs`."""

_MOST_TABULATED = 2**16


def log_densities(node: Conditional, values: np.ndarray, parents: Parents) -> np.ndarray:
    """A discrete custom node without a density weighs a draw by 1 or kills it, so it gives 0."""
    if isinstance(node.form, Functions):
        if node.form.log_density is None:
            return np.zeros(len(values))
        own = values.astype(np.int32) if node.form.num_states else values
        return _call(node.form.log_density, own, *_arguments(node.form, parents))
    if node.form == "table":
        return log(node.table[*parents.astype(np.intp), values.astype(np.intp)])
    mean, sd = _mean_and_sd(node, parents)
    return -0.5 * np.square((values - mean) / sd) - np.log(sd * math.sqrt(2 * math.pi))


def log_table(
    node: Conditional, sizes: np.ndarray, value: float | None = None
) -> np.ndarray | None:
    """A custom node's log densities, with an axis for each parent, and one for its own states
    unless a `value` is given. None if it has no density, a continuous parent or too many."""
    assert isinstance(node.form, Functions)
    shape = sizes[[*node.inputs, *[node.variable] * (value is None)]].tolist()
    if node.form.log_density is None or not 0 < math.prod(shape) <= _MOST_TABULATED:
        return None
    codes = np.indices(shape).reshape(len(shape), math.prod(shape))
    values = codes[-1] if value is None else np.full(codes.shape[1], value)
    return log_densities(node, values, codes[: len(node.inputs)]).reshape(shape)


def simulate(rng: np.random.RandomState, node: Conditional, parents: Parents) -> np.ndarray:
    count = parents.shape[1]
    if isinstance(node.form, Functions):
        words = rng.randint(2**32, size=(count, 2), dtype=np.uint32)
        keys = jax.random.wrap_key_data(jax.device_put(words), impl="threefry2x32")
        return _call(node.form.sample, keys, *_arguments(node.form, parents))
    if node.form == "table":
        running = np.cumsum(node.table[*parents.astype(np.intp)], axis=-1)
        return (running[..., :-1] <= rng.random((count, 1))).sum(axis=-1)
    mean, sd = _mean_and_sd(node, parents)
    return mean + sd * rng.standard_normal(count)


def _mean_and_sd(node: Conditional, parents: Parents) -> tuple[np.ndarray, np.ndarray]:
    row = node.table[*parents[: len(node.given)].astype(np.intp)]
    return row[..., 0] + (row[..., 2:] * parents[len(node.given) :].T).sum(axis=-1), row[..., 1]


def _arguments(functions: Functions, parents: Parents) -> list[np.ndarray]:
    kinds = zip(parents, functions.discrete_parents, strict=True)
    return [row.astype(np.int32 if discrete else np.float64) for row, discrete in kinds]


def _call(function: Callable[..., Any], *arguments: Any) -> np.ndarray:
    with jax.enable_x64():
        return np.asarray(_in_lanes(arguments, function=function))


@functools.partial(compiled, static_argnames=["function"])
def _in_lanes(arguments: tuple[Array, ...], *, function: Callable[..., Any]) -> Array:
    return in_lanes(function, *arguments)
