"""Count states on the device, so that a query never stores its draws."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Bool, Int, Shaped, UInt

from jaxsample.core.indexing import repeat, take
from jaxsample.models.factors import spans_of

_SLICES_PER_TURN = 4


class Indicators(NamedTuple):
    """Every state of some variables: the row of a draw that holds it, and its code."""

    rows: Int[ArrayLike, " indicator"]
    codes: UInt[ArrayLike, " indicator"]

    @classmethod
    def of(cls, rows: np.ndarray, sizes: np.ndarray, dtype: np.dtype) -> Self:
        codes = spans_of(0 * sizes, sizes)
        return cls(np.repeat(rows, sizes).astype(np.int32), codes.astype(dtype))

    def hits(self, values: UInt[Array, "row lane"]) -> Bool[Array, "indicator lane"]:
        return take(values, jnp.asarray(self.rows)) == jnp.asarray(self.codes)[:, None]


class Differences(NamedTuple):
    """The same for each variable's state minus that of a partner, modulo their number."""

    indicators: Indicators
    partners: Int[ArrayLike, " indicator"]
    sizes: Int[ArrayLike, " indicator"]

    def hits(self, values: UInt[Array, "row lane"]) -> Bool[Array, "indicator lane"]:
        (rows, codes), partners, sizes = jax.tree.map(jnp.asarray, self)
        expected = take(values, partners).astype(jnp.int32) + codes[:, None].astype(jnp.int32)
        excess = expected - take(values, rows).astype(jnp.int32)
        return (excess == 0) | (excess == sizes[:, None])


def partial_sums(
    indicators: Indicators,
    values: UInt[Array, "row draw"],
    weights: tuple[Shaped[Array, " draw"], ...],
    width: int,
) -> tuple[Shaped[Array, "indicator width"], ...]:
    """For each vector of weights, its sum over the draws that hit each indicator, in `width` parts.

    Adding whole slices is ten times faster on a CPU than XLA's reduction along the last axis.
    """
    num_slices = min(_SLICES_PER_TURN, values.shape[1] // width)

    def add_slices(turn: Array, sums: tuple[Array, ...]) -> tuple[Array, ...]:
        for number in range(num_slices):
            start = (turn * num_slices + number) * width
            hits = indicators.hits(_slice(values, start, width))
            sums = tuple(
                total + jnp.where(hits, _slice(weight, start, width), 0)
                for total, weight in zip(sums, weights, strict=True)
            )
        return sums

    zeros = tuple(jnp.zeros((jnp.size(indicators.rows), width), w.dtype) for w in weights)
    return repeat(values.shape[1] // (width * num_slices), add_slices, zeros)


def _slice(array: Array, start: Array, size: int) -> Array:
    return lax.dynamic_slice_in_dim(array, start, size, -1, allow_negative_indices=False)
