"""A run that is interrupted or killed resumes to the bits of an unbroken one."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxsample as js
from jaxsample.models.generators import as_first_generated

SETTINGS = {"num_chains": 7, "burn_in": 11, "thin": 3, "updates": "single-site"}

LONG_RUN = """
import sys, jax, jaxsample as js, numpy as np
draws = js.gibbs(
    jax.random.key(0), js.ising_grid(32), 60, num_chains=7, burn_in=5000, thin=500,
    checkpoint=sys.argv[1], checkpoint_seconds=1e-6,
)
np.save(sys.argv[2], draws.values)
"""


@pytest.fixture(scope="module")
def grid():
    return js.ising_grid(4)


@pytest.fixture
def saved(key, grid, tmp_path):
    js.gibbs(key, grid, 10, checkpoint=tmp_path / "run.npz", **SETTINGS)
    return tmp_path / "run.npz"


@pytest.mark.parametrize("num_draws", [4, 10, 25])
def test_a_run_goes_on_to_any_length(key, grid, saved, num_draws):
    resumed = js.gibbs(key, grid, num_draws, checkpoint=saved, **SETTINGS)
    assert np.array_equal(resumed.values, js.gibbs(key, grid, num_draws, **SETTINGS).values)


def test_the_saved_draws_are_used_and_not_drawn_again(key, grid, saved):
    with np.load(saved) as archive:
        arrays = dict(archive)
    np.savez(saved, **arrays | {"kept": np.ones_like(arrays["kept"])})
    assert js.gibbs(key, grid, 12, checkpoint=saved, **SETTINGS).values[:, :10].all()


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("key", {"key": jax.random.key(1)}),
        ("model", {"net": js.ising_grid(4, 0.31)}),
        ("evidence", {"evidence": {"s0_0": 1}}),
        ("thin", {"thin": 2}),
        ("num_chains", {"num_chains": 8}),
    ],
)
def test_another_run_is_refused_by_name_and_leaves_the_file_alone(key, grid, saved, name, change):
    before = saved.read_bytes()
    with pytest.raises(js.FileError, match=f"differs in {name} "):
        js.gibbs(**{"key": key, "net": grid} | SETTINGS | change, num_draws=20, checkpoint=saved)
    assert saved.read_bytes() == before


def test_a_truncated_checkpoint_is_refused(key, grid, saved):
    saved.write_bytes(saved.read_bytes()[:-100])
    with pytest.raises(js.FileError, match="truncated or damaged"):
        js.gibbs(key, grid, 20, checkpoint=saved, **SETTINGS)


@pytest.mark.slow
def test_a_run_that_is_killed_while_it_writes_resumes_on_other_devices(key, tmp_path):
    folder, result = tmp_path / "run", tmp_path / "draws.npy"
    folder.mkdir()
    checkpoint = folder / "run.npz"

    def start(num_devices):
        environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(num_devices)}
        return subprocess.Popen(
            [sys.executable, "-c", LONG_RUN, checkpoint, result], env=environment
        )

    for num_devices in (1, 3):
        before, process = set(folder.iterdir()) | {checkpoint}, start(num_devices)
        while not (checkpoint.exists() and set(folder.iterdir()) - before):  # a file in the making
            assert process.poll() is None
            time.sleep(1e-4)
        process.kill()
        process.wait()
        assert not result.exists()
    assert start(2).wait() == 0
    unbroken = js.gibbs(key, js.ising_grid(32), 60, num_chains=7, burn_in=5000, thin=500)
    assert np.array_equal(np.load(result), unbroken.values)


@pytest.mark.parametrize("name", ["grid", "asia"])
def test_a_run_that_the_first_release_paused_keeps_its_draws_and_goes_on(key, tmp_path, name):
    path = shutil.copy(Path(__file__).parent / "stored" / f"gibbs-0.1.0-{name}.npz", tmp_path)
    with np.load(path) as archive:
        kept = archive["kept"].transpose(2, 0, 1)
    net, more = js.ising_grid(4), {}
    if name == "asia":
        net, more = js.load("asia"), {"evidence": {"xray": "yes"}, "updates": "auto"}
    draws = js.gibbs(key, net, 25, checkpoint=path, **SETTINGS | more)
    assert draws.values.shape == (7, 25, len(net))
    np.testing.assert_array_equal(draws.values[:, :10], kept, strict=True)


def normal(scale):
    return js.mcmc.random_walk(lambda position: -0.5 * (position["x"] ** 2).sum(), scale)


def test_a_users_kernel_goes_on_from_its_checkpoint_and_no_other_does(key, tmp_path):
    kernel, start = normal(1.0), {"x": np.zeros(3)}
    options = {"burn_in": 11, "thin": 3, "checkpoint": tmp_path / "run.npz"}
    js.mcmc.run(key, kernel, start, 10, **options)
    resumed = js.mcmc.run(key, kernel, start, 25, **options)
    unbroken = js.mcmc.run(key, kernel, start, 25, burn_in=11, thin=3)
    np.testing.assert_array_equal(resumed.values["x"], unbroken.values["x"])
    assert resumed.acceptance_rate == unbroken.acceptance_rate
    with pytest.raises(js.FileError, match="differs in kernel"):
        js.mcmc.run(key, normal(1.01), start, 30, **options)


@pytest.mark.parametrize("name", ["dag", "glass"])
def test_the_first_releases_checkpoint_of_a_generated_model_goes_on(key, tmp_path, name):
    """Its hash has the last bits of NumPy's exp and log, so the stored one is made again here."""
    net = js.random_dag(key, 6)
    if name == "glass":
        net = js.ising_grid(4, 0.3, np.linspace(-1, 1, 16).reshape(4, 4), disorder=0.2, key=key)
    former, path = as_first_generated(net), tmp_path / "run.npz"
    before = js.gibbs(key, former, 10, checkpoint=path, **SETTINGS).values
    after = js.gibbs(key, net, 12, checkpoint=path, **SETTINGS).values
    np.testing.assert_array_equal(after[:, :10], before)
