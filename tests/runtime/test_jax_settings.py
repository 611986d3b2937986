"""Settings that users choose for their own JAX code change none of our draws."""

import contextlib

import digests
import jax
import numpy as np
import pytest

import jaxsample as js
from jaxsample.core.archive import fingerprint
from jaxsample.runtime import devices

pytestmark = pytest.mark.newest_jax

RUNS, DIGESTS = digests.collect("RUNS"), digests.collect("DIGESTS")
KERNELS = digests.collect("KERNELS")


@contextlib.contextmanager
def strict_settings():
    mesh = jax.make_mesh((1,), ("x",))
    with jax.set_mesh(mesh), jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        yield mesh


@pytest.mark.parametrize("name", RUNS)
def test_digests_hold_under_strict_settings(name):
    with strict_settings():
        assert fingerprint(RUNS[name]()) == DIGESTS[name]


@pytest.mark.parametrize("name", [name for name in KERNELS if name.startswith("network")])
def test_pure_kernels_trace_under_strict_settings(name):
    function, arguments = KERNELS[name]()
    expected = jax.eval_shape(function, *arguments)
    with strict_settings():
        found = jax.eval_shape(function, *arguments)
    assert jax.tree.map(np.shape, found) == jax.tree.map(np.shape, expected)


def test_a_users_kernel_and_a_filter_run_under_strict_settings():
    kernel = js.mcmc.random_walk(lambda x: -0.5 * (x**2).sum(), 1.0)
    level = [js.Gaussian("x", slopes={"x[t-1]": 1}), js.Gaussian("y", slopes={"x": 1})]
    net = js.DynamicNet([js.Gaussian("x")], level)

    def run():
        key = jax.random.key(0)
        filtered = js.particle_filter(key, net, {"y": [np.nan, 0.5, 1.0]})
        return js.mcmc.run(key, kernel, np.zeros(2), 5).values, filtered.log_likelihood.value

    with strict_settings():
        found = run()
    np.testing.assert_equal(found, run())


def test_the_mesh_that_jax_was_given_is_the_default():
    with strict_settings() as mesh, devices.using(None):
        assert devices.is_chosen()
        assert list(devices.flat_mesh().devices) == list(mesh.devices)
