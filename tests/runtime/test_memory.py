"""The guard knows containers and devices, and a loop over models holds steady."""

import gc
import types

import jax
import numpy as np
import pytest

import jaxsample as js
from jaxsample.core import checks
from jaxsample.runtime import cache, devices, xla

MIB = 2**20


@pytest.mark.parametrize(
    ("line", "folder", "names"),
    [
        ("0::/job/step", "job", ("memory.max", "memory.current", "inactive_file")),
        (
            "4:memory:/not/mounted/here",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ),
    ],
)
def test_a_containers_limit_refuses_draws(key, tmp_path, monkeypatch, line, folder, names):
    (group := tmp_path / folder / "step").mkdir(parents=True)
    (group / "memory.max").write_text("max\n")
    (group.parent / names[0]).write_text(f"{500 * MIB}\n")
    (group.parent / names[1]).write_text(f"{450 * MIB}\n")
    (group.parent / "memory.stat").write_text(f"anon 1\n{names[2]} {52 * MIB}\n")
    (tmp_path / "cgroup").write_text(f"3:cpu,cpuacct:/\n{line}\n")
    monkeypatch.setattr(checks, "_OWN_GROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(checks, "_GROUPS", tmp_path)
    assert checks.free_memory() == 102 * MIB
    with pytest.raises(js.TooLargeError, match=r"0\.1 GiB is free"):
        js.forward(key, js.load("asia"), 10**7)


def test_a_devices_own_memory_is_what_counts():
    card = types.SimpleNamespace(memory_stats=lambda: {"bytes_limit": 2**31, "bytes_in_use": 2**30})
    mesh = types.SimpleNamespace(local_devices=[card])
    devices.require_device_memory(mesh, 2**30, "These chains", "Use fewer.")
    with pytest.raises(js.TooLargeError, match=r"1\.5 GiB of memory on .* 1\.0 GiB is free"):
        devices.require_device_memory(mesh, 1.5 * 2**30, "These chains", "Use fewer.")


def test_a_device_that_runs_out_all_the_same_gives_our_error(key):
    def hoard(key, position):
        return position + jax.random.uniform(key, (2**22, 2**22)).sort()[0, 0]

    with pytest.raises(js.TooLargeError, match="ran out of memory"):
        js.mcmc.run(key, js.mcmc.conditional(hoard), 0.0, 1, num_chains=1, burn_in=0)


@pytest.fixture
def small_cache(monkeypatch):
    monkeypatch.setattr(cache, "_entries", type(cache._entries)())
    monkeypatch.setattr(cache, "MOST_ENTRIES", 3)
    monkeypatch.setattr(cache, "MOST_BYTES", 100)


@pytest.mark.usefixtures("small_cache")
def test_programs_are_freed_when_the_cache_is_full():
    def num_programs():
        gc.collect()
        return len(jax.devices()[0].client.live_executables())

    double = xla.compiled(lambda x: 2 * x)
    double(np.ones(20))
    before = num_programs()
    for size in range(2, 12):
        double(np.ones(size))
    assert num_programs() <= before + 2


@pytest.mark.usefixtures("small_cache")
def test_a_plan_lasts_until_its_model_dies_or_room_is_needed():
    built = []

    @cache.cached_plan
    def plan(net, size):
        built.append(size)
        return np.zeros(size, np.uint8)

    first, second = js.load("asia"), js.ising_grid(2)
    for net, size in [(first, 60), (first, 60), (second, 30), (first, 60), (second, 50)]:
        plan(net, size)
    plan(first, 60)
    assert built == [60, 30, 50, 60]
    del first, second, net
    gc.collect()
    assert not cache._entries
