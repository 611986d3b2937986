"""No kernel holds an operation that a GPU may round or order differently."""

import re

import digests
import jax
import jax.numpy as jnp
import pytest
from lowering import unsafe_operations

from jaxsample.runtime import tiling

pytestmark = pytest.mark.newest_jax

KERNELS = digests.collect("KERNELS")


@pytest.mark.parametrize("name", KERNELS)
def test_the_cuda_lowering_is_safe(name, monkeypatch):
    monkeypatch.setattr(tiling, "CPU", digests.small_gpu_tiling())
    function, arguments = KERNELS[name]()
    assert unsafe_operations(function, *arguments) == []


@pytest.mark.parametrize(
    ("fault", "kernel"),
    [
        ("float divide", lambda x, i: x / x[::-1]),
        ("float exponential", lambda x, i: jnp.exp(x)),
        ("float log", lambda x, i: jax.random.categorical(jax.random.key(0), x)),
        ("float reduce", lambda x, i: x.sum()),
        ("float (reduce_window|scan)", lambda x, i: x.cumsum()),
        ("float dot_general", lambda x, i: x @ x),
        ("float scatter", lambda x, i: x.at[i].add(x)),
        ("scatter that overwrites", lambda x, i: i.at[i].set(i)),
        ("float product into a sum", lambda x, i: x * x + 1),
        ("float product into a sum", lambda x, i: jnp.where(i > 0, x * x, 0).reshape(2, 2) - 1),
        ("rng_bit_generator", lambda x, i: jax.random.bits(jax.random.key(0, impl="rbg"), (4,))),
    ],
)
def test_the_audit_finds_a_planted_fault(fault, kernel):
    found = unsafe_operations(kernel, jnp.ones(4, jnp.float32), jnp.arange(4))
    assert any(re.fullmatch(fault, name) for name in found)
