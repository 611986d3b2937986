"""The inverse-CDF draw from one discrete distribution: the kernel, its plan and its caller."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Int, Int32, UInt32

from jaxsample.core.bits import NUM_COUNTERS, Purpose, derive, random_bits
from jaxsample.core.categorical import search, to_thresholds
from jaxsample.core.checks import require_count, require_memory
from jaxsample.core.errors import ArgumentError
from jaxsample.core.tracing import numpy_promotion
from jaxsample.models.factors import ROW_SUM_TOLERANCE, as_floats
from jaxsample.networks.independent.forward import as_lanes
from jaxsample.runtime.xla import compiled


@numpy_promotion()
def sample(
    key: Any, thresholds: UInt32[ArrayLike, " state"], draws: Int[ArrayLike, " *draw"]
) -> Int32[Array, " *draw"]:
    """The codes of the numbered draws, from the thresholds that `js.thresholds` made."""
    bits = random_bits(derive(key, Purpose.FORWARD), as_lanes(draws), np.uint32(0))
    num_states = jnp.size(thresholds)
    rows, depth = jnp.zeros(bits.shape, jnp.int32), (num_states - 1).bit_length()
    return search(bits, thresholds, rows, num_states, depth).reshape(jnp.shape(draws))


_sample = compiled(sample)


def thresholds(probabilities: Any) -> UInt32[np.ndarray, "... state"]:
    """The integer form of distributions along the last axis, for `kernels.categorical.sample`."""
    if isinstance(probabilities, jax.core.Tracer):
        raise ArgumentError(
            "Probabilities become integers on the host, so they cannot be traced. Call "
            "js.thresholds outside jit, and pass the result to js.kernels.categorical.sample."
        )
    rows = as_floats(probabilities, "The probabilities")
    if not (rows.ndim and rows.size and rows.min() >= 0 and rows.max() < np.inf):
        raise ArgumentError("Probabilities must be a list of finite numbers, none negative.")
    if (wrong := (sums := rows.sum(axis=-1))[np.abs(sums - 1) > ROW_SUM_TOLERANCE]).size:
        raise ArgumentError(f"The probabilities sum to {wrong[0]:g}, not to 1.")
    return to_thresholds(rows)


def inverse_cdf(key: Any, probabilities: Any, num_draws: int) -> Int32[Array, " draw"]:
    """State codes, each the first whose cumulative probability exceeds a uniform number.

    The key may be traced by `jit` or `vmap`.

    >>> inverse_cdf(jax.random.key(0), [0.0, 1.0, 0.0], 3).tolist()
    [1, 1, 1]
    """
    count = require_count("The number of draws", num_draws, most=NUM_COUNTERS)
    require_memory(16 * count, f"{count:,} draws", "Ask for fewer.")
    if (table := thresholds(probabilities)).ndim != 1:
        raise ArgumentError("Give one distribution; for several, vmap kernels.categorical.sample.")
    return _sample(key, table, jnp.arange(count, dtype=jnp.uint32))
