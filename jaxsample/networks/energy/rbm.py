"""The sweep of a restricted Boltzmann machine: all the hidden units, and then all the visible.

The weights are whole numbers so small that every partial sum fits a float. A matrix product of
them is then exact in any order, so the fastest routine of each device gives the same fields.
"""

from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Float32

from jaxsample.core.indexing import put
from jaxsample.models.energy.binary import RBM
from jaxsample.networks.energy import sweeps
from jaxsample.runtime.tiling import Tiling

_LIMB_BITS = 11  # the precision of a float16
_LIMB_UNIT = 2.0**-_LIMB_BITS  # keeps a limb within its range


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RBMSweep:
    unit: Any
    to_hidden: Float[Array, "hidden limb*visible"]
    to_visible: Float[Array, "visible limb*hidden"]
    """The weights. For a GPU's tensor cores each is the sum of two limbs of float16."""
    visible_bias: Float32[Array, " visible"]
    hidden_bias: Float32[Array, " hidden"]

    @classmethod
    def of(cls, xp: Any, model: RBM, tiling: Tiling, lanes: int) -> Self:
        # The sizes of each unit's weights are added up as integers, which is exact in any order.
        room = 30 - max(np.shape(model.weights)).bit_length()
        coarse, scale = sweeps.choose_unit(xp, [model.weights], room)
        sizes = xp.abs(model.weights * scale).astype(np.int32) + 1
        bounds = [sizes.sum(axis, np.int32).astype(np.float32) * coarse for axis in (0, 1)]
        biases = model.visible_bias, model.hidden_bias
        unit, scale = sweeps.choose_unit(xp, [*bounds, *biases], 2 * _LIMB_BITS)
        weights, *rest = (sweeps.in_units(xp, x, scale) for x in (model.weights, *biases))
        limbs = [weights.astype(np.float32)]
        if tiling.unroll:
            high = xp.sign(weights) * (xp.abs(weights) & -(2**_LIMB_BITS))
            limbs = [
                (x.astype(np.float32) * _LIMB_UNIT).astype(np.float16)
                for x in (high, weights - high)
            ]
        matrices = xp.hstack([limb.T for limb in limbs]), xp.hstack(limbs)
        return cls(unit, *matrices, *(bias.astype(np.float32) for bias in rest))

    def hidden_fields(self, visible: Array) -> Float32[Array, "hidden lane"]:
        return _product(self.to_hidden, visible) + self.hidden_bias[:, None]

    def visible_fields(self, hidden: Array) -> Float32[Array, "visible lane"]:
        return _product(self.to_visible, hidden) + self.visible_bias[:, None]

    def searching(self, penalty: Array) -> Self:
        return self

    def __call__(self, bits: Array, values: Array, beta: Array, clamped: Array | None) -> Array:
        gain, count = sweeps.gain(beta, self.unit), len(self.visible_bias)

        def redraw(layer: slice, fields: Array, values: Array) -> Array:
            new = sweeps.heat_bath(fields * gain, bits[layer]).astype(values.dtype)
            new = new if clamped is None else jnp.where(clamped[layer], values[layer], new)
            return put(values, layer.start, new)

        values = redraw(slice(count, None), self.hidden_fields(values[:count]), values)
        return redraw(slice(0, count), self.visible_fields(values[count:]), values)


def _product(matrix: Array, units: Array) -> Array:
    num_limbs = matrix.shape[1] // len(units)
    on = np.asarray(1 if num_limbs == 1 else 1 / _LIMB_UNIT, matrix.dtype)
    column = jnp.tile(jnp.where(units != 0, on, 0), (num_limbs, 1))
    return jnp.matmul(matrix, column, precision="highest", preferred_element_type=np.float32)
