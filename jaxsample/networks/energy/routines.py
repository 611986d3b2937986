"""Sweeps inside a user's own program on a CPU: a native routine for each core's share of chains."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxsample.networks.energy.kernel import EnergyState, repeated
from jaxsample.networks.energy.sweeps import Sweep
from jaxsample.runtime.tiling import current_tiling
from jaxsample.runtime.workers import num_cores, spans
from jaxsample.runtime.xla import as_one_kernel

_FEWEST_UPDATES = 2**16  # in a share, for it to be worth a thread
_VECTOR = 16
_MOST_SHARES = 4  # each is compiled on its own


def in_routines(*arguments: Any) -> EnergyState:
    """`kernel.repeated`. Under `vmap` a step's write is a scatter, which no routine can hold."""
    if current_tiling().unroll:
        return repeated(*arguments)
    native = jax.custom_batching.custom_vmap(_shared_out)

    @native.def_vmap
    def batched(size: int, is_batched: Any, *arguments: Any) -> Any:
        axes = jax.tree.map(lambda batched: 0 if batched else None, tuple(is_batched))
        state = jax.vmap(repeated, axes, axis_size=size)(*arguments)
        return state, jax.tree.map(lambda _: True, state)

    return native(*arguments)


def _shared_out(
    key: Any, sweep: Sweep, state: EnergyState, beta: Array, clamped: Any, count: Any
) -> EnergyState:
    """XLA runs independent routines on threads of its own."""
    lanes, betas = state.chains.size, jnp.broadcast_to(beta, state.chains.shape).ravel()
    most = max(1, min(num_cores(), _MOST_SHARES, state.by_slot.size // _FEWEST_UPDATES))
    width = -(-lanes // most)
    width += -width % min(_VECTOR, 1 << (width - 1).bit_length())

    def share(span: range) -> EnergyState:
        own = slice(span.start, span.stop)
        chains, valid = state.chains.ravel()[own], state.valid.ravel()[own]
        part = dataclasses.replace(state, by_slot=state.by_slot[:, own], chains=chains, valid=valid)
        held = None if clamped is None else clamped[:, own]
        return as_one_kernel(repeated)(key, sweep, part, betas[own], held, count)

    parts = list(map(share, spans(0, lanes, width)))
    return dataclasses.replace(
        state,
        by_slot=jnp.hstack([part.by_slot for part in parts]),
        num_sweeps=parts[0].num_sweeps,
        valid=jnp.hstack([part.valid for part in parts]).reshape(state.valid.shape),
    )
