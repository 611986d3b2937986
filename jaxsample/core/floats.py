"""Float32 arithmetic that gives the same bits on every device.

IEEE sums and products do, one at a time. A compiler's `exp`, its division and a product that it
fuses into a sum do not.
"""

from typing import Any

import numpy as np
from jax import Array
from jaxtyping import Float32

_HALVING = -0.00094687703, 0.0092091804, -0.05529812, 0.24017896, -0.69314313, 0.99999994
"""Chebyshev's interpolant of 2^-x on [0, 1], highest power first."""
_MOST_HALVINGS = 40


def unfused(product: Float32[Array, "..."]) -> Float32[Array, "..."]:
    """Clear a product's last bit, so that no compiler can fuse it into a sum."""
    return (product.view(np.int32) & np.int32(-2)).view(np.float32)


def halved(times: Float32[Array, "..."]) -> Float32[Array, "..."]:
    """2^-times for `times` of at least 0, to 3 parts in 10^7, but never below 2^-40."""
    times = times.clip(max=_MOST_HALVINGS)
    whole = times.astype(np.int32)
    rest = times - whole.astype(np.float32)
    power: Any = np.float32(_HALVING[0])
    for coefficient in _HALVING[1:]:
        power = unfused(rest * power) + np.float32(coefficient)
    return (power.view(np.int32) - (whole << 23)).view(np.float32)
