"""Logarithms in fixed point, because floats differ between devices and integers do not.

A *cost* is -log2 of a weight. Costs add where weights multiply. A table entry holds one in an
int32, in units of 2^-20, which spans all of float64; `IMPOSSIBLE` stands for a weight of exactly 0.
"""

import math
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float64, Int32, UInt32

from jaxsample.core.indexing import take

FRACTION_BITS = 20
IMPOSSIBLE = np.int32(2**31 - 1)

_FRACTION_MASK = 2**FRACTION_BITS - 1
_TABLE_BITS = 10
_REST_BITS = FRACTION_BITS - _TABLE_BITS
_STEPS = np.arange(2**_TABLE_BITS + 1) / 2**_TABLE_BITS
_POWERS = np.rint(2 ** (31 - _STEPS)).astype(np.uint32)
_LOGARITHMS = np.rint(np.log2(1 + _STEPS) * 2**FRACTION_BITS).astype(np.int32)


def to_costs(
    logs: Float64[np.ndarray, "..."], fraction_bits: int = FRACTION_BITS
) -> Int32[np.ndarray, "..."]:
    """Entries for natural logs of at most 0. Rounding never makes a finite log impossible."""
    scaled = np.asarray(logs * (-(2**fraction_bits) / math.log(2)))
    costs = np.minimum(np.rint(scaled, out=scaled), IMPOSSIBLE - 1, out=scaled).astype(np.int32)
    costs[logs == -np.inf] = IMPOSSIBLE
    return costs


def add_entries(a: Int32[Array, "..."], b: Int32[Array, "..."]) -> Int32[Array, "..."]:
    """The sum of non-negative entries, where `IMPOSSIBLE` absorbs. Others must stay below it."""
    total = a.astype(jnp.uint32) + b.astype(jnp.uint32)
    return jnp.minimum(total, np.uint32(IMPOSSIBLE)).astype(jnp.int32)


class Cost(NamedTuple):
    """A sum of any number of entries: `whole + fraction / 2^20`, unless `whole` is `IMPOSSIBLE`."""

    whole: Int32[Array, "..."]
    fraction: Int32[Array, "..."]

    @classmethod
    def of(cls, entries: Int32[Array, "..."]) -> Self:
        whole = jnp.where(entries == IMPOSSIBLE, IMPOSSIBLE, entries >> FRACTION_BITS)
        return cls(whole, entries & _FRACTION_MASK)

    @property
    def possible(self) -> Bool[Array, "..."]:
        return self.whole != IMPOSSIBLE

    def plus(self, other: "Cost") -> "Cost":
        return self._carry(other, self.whole + other.whole, self.fraction + other.fraction)

    def minus(self, other: "Cost") -> "Cost":
        """The cost of a ratio of weights. It is impossible if either weight is 0."""
        return self._carry(other, self.whole - other.whole, self.fraction - other.fraction)

    def _carry(self, other: "Cost", whole: Array, fraction: Array) -> "Cost":
        whole = whole + (fraction >> FRACTION_BITS)
        whole = jnp.where(self.possible & other.possible, whole, IMPOSSIBLE)
        return Cost(whole, fraction & _FRACTION_MASK)

    def exp2(self) -> UInt32[Array, "..."]:
        """The weight times 2^31, to within a part in a million. Weights above 1 give 2^31."""
        step = self.fraction >> _REST_BITS
        rest = self.fraction.astype(jnp.uint32) & (2**_REST_BITS - 1)
        high, low = take(_POWERS, step), take(_POWERS, step + 1)
        mantissa = high - (((high - low) * rest) >> _REST_BITS)
        weight = mantissa >> jnp.clip(self.whole, 0, 31).astype(jnp.uint32)
        return jnp.where(self.whole < 0, _POWERS[0], jnp.where(self.whole > 31, 0, weight))

    def accepts(self, bits: UInt32[Array, "..."]) -> Bool[Array, "..."]:
        """True with probability min(1, weight)."""
        return (bits >> 1) < self.exp2()

    def to_logs(self) -> Float64[np.ndarray, "..."]:
        """The natural log of the weight, on the host."""
        whole, fraction = np.asarray(self.whole), np.asarray(self.fraction)
        logs = np.array(fraction * 2.0**-FRACTION_BITS)
        logs += whole
        logs *= -math.log(2)
        logs[whole == IMPOSSIBLE] = -np.inf
        return logs


def log2(counts: UInt32[Array, "..."]) -> Int32[Array, "..."]:
    """log2 of positive integers, in the units of an entry."""
    zeros = lax.clz(counts)
    mantissa = (((counts << zeros) << 1) >> (32 - FRACTION_BITS)).astype(jnp.int32)
    step, rest = mantissa >> _REST_BITS, mantissa & (2**_REST_BITS - 1)
    low, high = take(_LOGARITHMS, step), take(_LOGARITHMS, step + 1)
    exponent = 31 - zeros.astype(jnp.int32)
    return (exponent << FRACTION_BITS) + low + (((high - low) * rest) >> _REST_BITS)
