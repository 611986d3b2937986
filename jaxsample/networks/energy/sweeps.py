"""What the sweeps of all energy models share: parameters as integers, and draws from their sums.

Sums of integers are exact in any order, so each device may add up a variable's field in its own
way. The inverse temperature then multiplies that sum, chain by chain.
"""

import math
from collections.abc import Iterable
from typing import Any, Protocol, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float32, UInt, UInt32

from jaxsample.core.floats import halved, unfused

COARSEST_UNIT = 2.0**-8
"""Of a log-potential, once beta has multiplied it. Past this, parameters are out of range."""


class Sweep(Protocol):
    """A model's parameters in whole units, laid out for a device. It is a pytree of arrays."""

    @property
    def unit(self) -> Any:
        """A power of two, or infinity if some parameter is not finite."""

    def searching(self, penalty: Float32[Array, ""]) -> Self:
        """The sweep that suits annealing, in which a zero may cost just `penalty` bits."""

    def __call__(
        self,
        bits: UInt32[Array, "slot lane"],
        values: UInt[Array, "slot lane"],
        beta: Float32[Array, " lane"],
        clamped: Bool[Array, "slot lane"] | None,
    ) -> UInt[Array, "slot lane"]:
        """Redraw each variable in turn, given all the others."""


def choose_unit(xp: Any, bounds: Iterable[Any], num_bits: int) -> tuple[Any, Any]:
    """The least power of two in which all `bounds` fit so many bits, and its reciprocal."""
    # As integers, the bits of floats keep their order, and put infinity and NaN last.
    magnitudes = xp.concatenate([part.ravel() for part in bounds]).view(np.int32) & (2**31 - 1)
    exponent = xp.maximum((magnitudes.max() >> 23) - 126, -64) - num_bits
    unit, scale = (((127 + e) << 23).view(np.float32) for e in (exponent, -exponent))
    return xp.where(exponent < 64, unit, np.float32(np.inf)), scale


def in_units(xp: Any, parameters: Any, scale: Any) -> Any:
    return xp.rint(parameters * scale).astype(np.int32)


def gain(beta: Float32[Array, " lane"], unit: Any) -> Float32[Array, " lane"]:
    """What turns a sum in units into log2 of a tempered weight."""
    return unfused(unfused(beta) * (unit * np.float32(1 / math.log(2))))


def heat_bath(log2_odds: Float32[Array, "..."], bits: UInt32[Array, "..."]) -> Bool[Array, "..."]:
    """True with those odds, with no division."""
    odds = halved(jnp.abs(log2_odds))  # of the less likely outcome
    return (log2_odds > 0) ^ (_uniform(bits) * (1 + odds) < odds)


def metropolis(log2_odds: Array, bits: Array, old: Bool[Array, "..."]) -> Bool[Array, "..."]:
    """The opposite of `old`, with probability min(1, its odds)."""
    return jnp.where(_uniform(bits) < halved(jnp.abs(log2_odds)), ~old, log2_odds > 0)


def _uniform(bits: UInt32[Array, "..."]) -> Float32[Array, "..."]:
    """Never 0, so that what has odds below 2^-31 never happens."""
    return ((bits >> 1) | 1).astype(np.int32).astype(np.float32) * np.float32(2**-31)
