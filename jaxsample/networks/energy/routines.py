"""Sweeps inside a user's own program, which on a CPU are fastest as one native routine."""

from typing import Any

import jax

from jaxsample.networks.energy.kernel import EnergyState, repeated
from jaxsample.runtime.tiling import current_tiling
from jaxsample.runtime.xla import as_one_kernel


def in_routines(*arguments: Any) -> EnergyState:
    """`kernel.repeated`, where it can be a routine.

    None can talk to other devices, or hold the scatter that `vmap` makes of a step's write.
    """
    if current_tiling().unroll or jax.device_count("cpu") > 1:
        return repeated(*arguments)
    native = jax.custom_batching.custom_vmap(as_one_kernel(repeated))

    @native.def_vmap
    def batched(size: int, is_batched: Any, *arguments: Any) -> Any:
        axes = jax.tree.map(lambda batched: 0 if batched else None, tuple(is_batched))
        state = jax.vmap(repeated, axes, axis_size=size)(*arguments)
        return state, jax.tree.map(lambda _: True, state)

    return native(*arguments)
