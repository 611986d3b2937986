"""Metropolis-Hastings: propose x', and accept it with probability

min(1, p(x') q(x | x') / (p(x) q(x' | x))).
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsample.core.bits import Purpose
from jaxsample.core.checks import require_array
from jaxsample.core.errors import ArgumentError
from jaxsample.mcmc.keys import subkey, uniform
from jaxsample.mcmc.positions import Block, Names, is_finite, require_real
from jaxsample.mcmc.protocol import (
    Draw,
    Fault,
    Info,
    Kernel,
    LogDensity,
    Position,
    ScoredKernel,
    State,
    density_faults,
    is_imprecise,
    require_function,
    worst,
)


def metropolis(
    log_density: LogDensity,
    propose: Draw,
    *,
    log_proposal: Callable[[Position, Position], Any] | None = None,
    symmetric: bool = False,
    block: Names = None,
) -> Kernel:
    """Move a block, discrete or continuous, to `propose(key, position)` if the test allows.

    Give either `log_proposal(to, start)`, the log density of proposing one whole position from
    another, or `symmetric=True`. Neither is assumed, since the wrong one biases the draws unseen.
    """
    require_function("log_density", log_density)
    require_function("propose", propose)
    if (log_proposal is None) != bool(symmetric):
        raise ArgumentError(
            "Give exactly one of log_proposal and symmetric=True, which says that a move and its "
            "reverse are proposed equally often."
        )
    if log_proposal is not None:
        require_function("log_proposal", log_proposal)
    part = Block(block)

    def init(position: Position) -> State:
        return State(position, cache=part.evaluate(log_density, position))

    def step(key: Array, state: State) -> tuple[State, Info]:
        here = state.position
        value = part.drawn(propose, subkey(key, Purpose.PROPOSE), here, "proposal")
        proposed = init(part.put(here, value))
        log_ratio = proposed.cache - state.cache
        faults = density_faults(state.cache) | {
            Fault.PROPOSAL: ~is_finite(value),
            Fault.PROPOSED_DENSITY: ~(proposed.cache < jnp.inf),
        }
        if log_proposal is not None:
            back = part.evaluate(log_proposal, here, proposed.position)
            correction = back - part.evaluate(log_proposal, proposed.position, here)
            # Outside the support the move is refused, whatever the way back would be.
            faults[Fault.PROPOSAL_DENSITY] = (log_ratio > -jnp.inf) & ~(correction < jnp.inf)
            log_ratio += correction
        accepted = jnp.log(uniform(key)) < log_ratio
        choose = functools.partial(jnp.where, accepted)
        position = part.put(here, jax.tree.map(choose, value, part.get(here)))
        state = State(position, cache=choose(proposed.cache, state.cache))
        imprecise = is_imprecise(state.cache)
        return state, Info(part.name, accepted, imprecise=imprecise, fault=worst(faults))

    return ScoredKernel.of(init, step, {part.name: log_density})


def random_walk(log_density: LogDensity, scale: Any, *, block: Names = None) -> Kernel:
    """Metropolis with normal steps, whose standard deviation `scale` broadcasts to each array."""
    part, spread = Block(block), require_array("scale", scale, "a number or an array")
    if spread.dtype.kind not in "iuf" or not (np.isfinite(spread) & (spread > 0)).all():
        raise ArgumentError(f"scale must be a positive number or an array of them, not {scale!r}.")

    def propose(key: Array, position: Position) -> Any:
        require_real(value := part.get(position), part, "A random walk")
        leaves, structure = jax.tree.flatten(value)
        keys = (subkey(key, Purpose.PROPOSE, number) for number in range(len(leaves)))
        return jax.tree.unflatten(structure, map(jitter, keys, leaves))

    def jitter(key: Array, leaf: Array) -> Array:
        try:
            scales = np.broadcast_to(spread, jnp.shape(leaf))
        except ValueError:
            raise ArgumentError(
                f"scale has shape {spread.shape}, but {part.name!r} has shape {jnp.shape(leaf)}."
            ) from None
        return leaf + scales * jax.random.normal(key, scales.shape)

    return metropolis(log_density, propose, symmetric=True, block=block)
