"""Forward (ancestral) sampling: draw each variable given the values of its parents."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Int, UInt

from jaxsample.core.bits import Purpose, derive
from jaxsample.core.tracing import numpy_promotion
from jaxsample.networks.sweep.kernel import by_variable, sweep
from jaxsample.networks.sweep.schedule import Schedule


@numpy_promotion()
def sample(key: Any, plan: Schedule, draws: Int[ArrayLike, " *draw"]) -> UInt[Array, "*draw var"]:
    """The draws with the given numbers, such as `jnp.arange(n)`.

    A draw depends only on the key and its number, so any subset can be made alone or again.
    """
    return as_draws(plan, sample_slots(key, plan, draws), jnp.shape(draws))


def sample_slots(key: Any, plan: Schedule, draws: ArrayLike) -> UInt[Array, "slot lane"]:
    """The same draws, in the layout that kernels work in."""
    lanes = as_lanes(draws)
    empty = jnp.zeros((*jnp.shape(plan.holders), len(lanes)), plan.dtype)
    return sweep(derive(key, Purpose.FORWARD), plan, lanes, empty)


def as_lanes(numbers: ArrayLike) -> Array:
    return jnp.ravel(jnp.asarray(numbers)).astype(jnp.uint32)


def as_draws(plan: Schedule, values: UInt[Array, "slot lane"], shape: tuple[int, ...]) -> Array:
    return by_variable(plan, values).T.reshape(*shape, *jnp.shape(plan.slots))
