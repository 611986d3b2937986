"""What the driver does only beside an accelerator. A stand-in plays its part on a CPU."""

import types

import jax
import numpy as np
import pytest
from jax.sharding import Mesh

import jaxsample as js
from jaxsample.networks.gibbs.running import chain_layout
from jaxsample.networks.request import Request
from jaxsample.runtime import devices
from jaxsample.runtime import workers as driver

ACCELERATOR = types.SimpleNamespace(platform="gpu")


@pytest.fixture
def beside_accelerator(monkeypatch):
    monkeypatch.setattr(driver, "current_device", lambda: ACCELERATOR)
    monkeypatch.setattr(driver, "alone", lambda device: device.platform)
    with jax.default_device(None):
        yield


@pytest.mark.usefixtures("beside_accelerator")
def test_only_small_steps_move_to_the_cpu():
    assert driver.mesh_for_steps(100) == "cpu"
    assert driver.mesh_for_steps(10**6) == devices.flat_mesh()


@pytest.mark.usefixtures("beside_accelerator")
def test_work_stays_on_the_devices_that_the_user_named():
    mesh = devices.flat_mesh()
    with devices.using(mesh):
        assert driver.mesh_for_steps(100) == mesh
    with jax.default_device(jax.devices()[0]):
        assert driver.mesh_for_steps(100) == devices.flat_mesh()


@pytest.mark.usefixtures("beside_accelerator")
def test_without_jaxs_cpu_work_stays_put_or_says_what_it_needs(key, monkeypatch):
    monkeypatch.setattr(devices, "backends", lambda: {"cuda": None})
    assert driver.mesh_for_steps(100) == devices.flat_mesh()
    with pytest.raises(js.JaxsampleError, match="JAX_PLATFORMS=cuda,cpu"):
        js.lda.fit(key, js.lda.Corpus.from_counts([[1, 2]]), 2, 1)


@pytest.mark.skipif(jax.default_backend() == "cpu", reason="needs an accelerator")
def test_a_plan_made_for_the_cpu_is_not_reused_for_a_named_mesh():
    def platform(mesh):
        with jax.default_device(None), devices.using(mesh):
            layout = chain_layout(Request.of(grid, memory_budget=2**20), "single-site", 4)
        return layout.groups.mesh.devices[0].platform

    grid = js.ising_grid(4)
    assert [platform(None), platform(Mesh(jax.devices(), "d"))] == ["cpu", jax.default_backend()]


@pytest.mark.parametrize("shape", [(7, 50), (1, 101, 3), (2, 1, 99)])
def test_a_copy_on_many_cores_fills_its_target_and_no_more(monkeypatch, shape):
    monkeypatch.setattr(driver, "current_device", lambda: ACCELERATOR)
    monkeypatch.setattr(driver, "num_cores", lambda: 5)
    monkeypatch.setattr(driver, "_BYTES_PER_COPIER", 16)
    source = np.random.default_rng(0).integers(1, 256, shape, np.uint16)
    whole = np.zeros((*shape[:-1], shape[-1] + 2), np.uint8)
    driver.copy(source, whole[..., 1:-1])
    np.testing.assert_array_equal(whole[..., 1:-1], source)
    assert not whole[..., [0, -1]].any()
