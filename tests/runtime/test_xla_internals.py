"""XLA's internals are really used, and a JAX without them gives the same draws."""

import jax
import numpy as np
import pytest

import jaxsample as js
from jaxsample.runtime import cache, xla

pytestmark = pytest.mark.newest_jax

GRID = js.ising_grid(3)


@pytest.fixture
def programs(monkeypatch):
    """What is compiled from here on, on a CPU and from an empty cache: its options and its text."""
    found, jit = [], jax.jit

    def spy(function, **settings):
        jitted = jit(function, **settings)
        if "static_argnames" not in settings:
            return jitted

        def call(*args, **kwargs):
            text = jitted.lower(*args, **kwargs).compile().as_text()
            found.append((settings["compiler_options"], text))
            return jitted(*args, **kwargs)

        call.trace = jitted.trace
        return call

    monkeypatch.setattr(jax, "jit", spy)
    monkeypatch.setattr(cache, "_entries", type(cache._entries)())
    xla._makes_routines.cache_clear()
    with jax.default_device(jax.devices("cpu")[0]):
        yield found
    xla._makes_routines.cache_clear()


def draws(key):
    return js.gibbs(key, GRID, 5, num_chains=1, burn_in=2, updates="single-site").values


def test_a_cpu_gets_one_native_routine_and_its_own_options_alone(key, programs):
    draws(key)
    options, text = programs[-1]
    entry = text[text.index("\nENTRY") :]
    assert 'xla_cpu_small_call="true"' in entry
    assert "jit(routine)" in entry
    assert " while(" in text
    assert " while(" not in entry
    assert list(options) == ["xla_cpu_prefer_vector_width"]


def test_a_jax_that_drops_them_gives_the_same_draws(key, request, monkeypatch):
    expected = draws(key)
    monkeypatch.setitem(xla._OPTIONS, "cpu", {"xla_cpu_option_that_is_gone": 1})
    monkeypatch.delattr("jax.experimental.xla_metadata.set_xla_metadata")
    programs = request.getfixturevalue("programs")
    np.testing.assert_array_equal(draws(key), expected)
    options, text = programs[-1]
    assert not options
    assert "jit(routine)" not in text
