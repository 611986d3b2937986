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

from jaxsample.models.energy.binary import RBM
from jaxsample.networks.energy import sweeps
from jaxsample.runtime.tiling import Tiling

_LIMB_BITS = 11  # the precision of a float16


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RBMSweep:
    unit: Any
    limbs: Float[Array, "limb visible hidden"]
    """They add up to the weights. A GPU's tensor cores want two of float16."""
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
        limbs = weights[None].astype(np.float32)
        if tiling.unroll:
            high = xp.sign(weights) * (xp.abs(weights) & -(2**_LIMB_BITS))
            limbs = xp.stack([high, weights - high]).astype(np.float32) * 2.0**-_LIMB_BITS
            limbs = limbs.astype(np.float16)
        return cls(unit, limbs, *(bias.astype(np.float32) for bias in rest))

    def hidden_fields(self, visible: Array) -> Float32[Array, "hidden lane"]:
        return self._fields("kvh,kvl->hl", visible) + self.hidden_bias[:, None]

    def visible_fields(self, hidden: Array) -> Float32[Array, "visible lane"]:
        return self._fields("kvh,khl->vl", hidden) + self.visible_bias[:, None]

    def _fields(self, axes: str, others: Array) -> Array:
        on = np.asarray(2**_LIMB_BITS if len(self.limbs) > 1 else 1, self.limbs.dtype)
        others = jnp.broadcast_to(jnp.where(others != 0, on, 0), (len(self.limbs), *others.shape))
        return jnp.einsum(
            axes, self.limbs, others, precision="highest", preferred_element_type=np.float32
        )

    def searching(self, penalty: Array) -> Self:
        return self

    def __call__(self, bits: Array, values: Array, beta: Array, clamped: Array | None) -> Array:
        gain, count = sweeps.gain(beta, self.unit), len(self.visible_bias)

        def draw(layer: slice, fields: Array) -> Array:
            new = sweeps.heat_bath(fields * gain, bits[layer]).astype(values.dtype)
            return new if clamped is None else jnp.where(clamped[layer], values[layer], new)

        hidden = draw(slice(count, None), self.hidden_fields(values[:count]))
        return jnp.concatenate([draw(slice(count), self.visible_fields(hidden)), hidden])
