"""Draws from one discrete distribution."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int32, UInt32

from jaxsample.core.bits import NUM_COUNTERS
from jaxsample.core.categorical import to_thresholds
from jaxsample.core.checks import require_count, require_memory
from jaxsample.core.errors import ArgumentError
from jaxsample.models.factors import ROW_SUM_TOLERANCE, as_floats
from jaxsample.networks.independent import categorical
from jaxsample.runtime.xla import compiled

_sample = compiled(categorical.sample)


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


def inverse_cdf(key: Any, probabilities: Any, num_draws: int) -> Int32[jax.Array, " draw"]:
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
