"""Systematic resampling, and the lineages of particles that show its error.

Weights are integers here, so their running sums are exact. The offspring stay in the order of
their parents, so relatives sit side by side, and runs of neighbours are nearly independent.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float64, Int, Int32, Int64, UInt32

from jaxsample.core.indexing import take

_NUM_LINEAGES = 64
_FEWEST_LINEAGES = 10


def running_sum(numbers: Int[Array, " particle"], dtype: type) -> Int[Array, " particle"]:
    """`cumsum`. On a CPU, a plain loop is several times faster than XLA's."""

    def add(total: Array, number: Array) -> tuple[Array, Array]:
        return total + number, total + number

    return lax.platform_dependent(
        numbers,
        cpu=lambda numbers: lax.scan(add, jnp.zeros((), dtype), numbers)[1],
        default=lambda numbers: jnp.cumsum(numbers, dtype=dtype),
    )


def offspring_ends(
    word: UInt32[Array, ""], running: Int64[Array, " particle"]
) -> Int32[Array, " particle"]:
    """How many offspring the particles up to each one have, from the running sum of weights."""
    count, total = len(running), running[-1]
    ends = (running * (count / total.astype(float)) + word * 2.0**-32).astype(jnp.int32)
    return jnp.where(running == total, count, jnp.minimum(ends, count))


def ancestors(ends: Int32[Array, " particle"]) -> Int32[Array, " particle"]:
    """Each offspring's parent: the number of particles whose offspring all come before it."""
    marks = jnp.zeros(len(ends) + 1, jnp.int32)
    marks = marks.at[ends].add(1, mode="promise_in_bounds", wrap_negative_indices=False)
    return running_sum(marks[:-1], jnp.int32)


class Lineages(NamedTuple):
    """The descendants of runs of particles, which act as small filters of their own.

    How far they drift apart in weight gives the variance of the log-likelihood (Chan and Lai
    2013). Once a few have taken over, their drift is banked and they are founded anew.
    """

    ends: Int32[Array, " lineage"]
    drift: Float64[Array, " lineage"]
    banked: Float64[Array, ""]

    @classmethod
    def found(cls, count: int) -> Self:
        ends = -(-count * np.arange(1, _NUM_LINEAGES + 1) // _NUM_LINEAGES)
        return cls(jnp.asarray(ends, jnp.int32), jnp.zeros(_NUM_LINEAGES), jnp.zeros(()))

    @property
    def variance(self) -> Float64[Array, ""]:
        return self.banked + jnp.square(self.drift).sum()

    def weighed(self, running: Int64[Array, " particle"]) -> Self:
        """Add the weight that each lineage has won or lost since all weights were equal."""
        before, after = _shares(self.ends), _shares(_upto(running, self.ends))
        freedom = 1 - jnp.square(before).sum()  # shares show only differences, as in Bessel's n - 1
        return self._replace(drift=self.drift + (after - before) / jnp.sqrt(freedom))

    def inherited(self, offspring_ends: Int32[Array, " particle"]) -> "Lineages":
        ends = _upto(offspring_ends, self.ends)
        too_few = jnp.square(_shares(ends)).sum() > 1 / _FEWEST_LINEAGES
        return Lineages(
            ends=jnp.where(too_few, self.found(len(offspring_ends)).ends, ends),
            drift=jnp.where(too_few, 0, self.drift),
            banked=jnp.where(too_few, self.variance, self.banked),
        )


def _upto(running: Array, ends: Array) -> Array:
    """The running sums over the first `ends` particles."""
    return jnp.where(ends > 0, take(running, jnp.maximum(ends - 1, 0)), 0)


def _shares(running: Array) -> Float64[Array, " lineage"]:
    return jnp.diff(running, prepend=0).astype(float) / running[-1]
