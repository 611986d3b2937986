"""Keys and bits from the library's own generator. On a CPU, each call to JAX's is a slow loop."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxsample.core.bits import Purpose, derive, uniform_below


def subkey(key: Array, purpose: Purpose, number: Any = 0) -> Array:
    words = derive(key, purpose, jnp.uint32(number))
    return jax.random.wrap_key_data(jnp.stack(words), impl="threefry2x32")


def uniform(key: Array) -> Array:
    """A number in (0, 1]."""
    return (derive(key, Purpose.ACCEPT)[0].astype(float) + 0.5) / 2.0**32


def below(key: Array, count: int) -> Array:
    """One of the whole numbers from 0 to `count - 1`."""
    return uniform_below(derive(key, Purpose.RESAMPLE)[0], jnp.uint32(count)).astype(jnp.int32)
