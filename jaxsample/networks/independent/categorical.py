"""The inverse-CDF draw from one discrete distribution."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Int, Int32, UInt32

from jaxsample.core.bits import Purpose, derive, random_bits
from jaxsample.core.categorical import search
from jaxsample.core.tracing import numpy_promotion
from jaxsample.networks.independent.forward import as_lanes


@numpy_promotion()
def sample(
    key: Any, thresholds: UInt32[ArrayLike, " state"], draws: Int[ArrayLike, " *draw"]
) -> Int32[Array, " *draw"]:
    """The codes of the numbered draws, from the thresholds that `js.thresholds` made."""
    bits = random_bits(derive(key, Purpose.FORWARD), as_lanes(draws), np.uint32(0))
    num_states = jnp.size(thresholds)
    rows, depth = jnp.zeros(bits.shape, jnp.int32), (num_states - 1).bit_length()
    return search(bits, thresholds, rows, num_states, depth).reshape(jnp.shape(draws))
