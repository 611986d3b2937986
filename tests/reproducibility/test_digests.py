"""The same key gives the recorded draws under every setting that a CPU can stand in for."""

import os
import platform
import socket
import subprocess
import sys

import digests
import jax
import numpy as np
import pytest

from jaxsample.core.archive import fingerprint

pytestmark = pytest.mark.newest_jax

RUNS, DIGESTS = digests.collect("RUNS"), digests.collect("DIGESTS")

NO_FUSED_MULTIPLY_ADD = "--xla_cpu_max_isa=SSE4_2" if platform.machine() == "x86_64" else ""
OLD_PROCESSOR = {
    "XLA_FLAGS": NO_FUSED_MULTIPLY_ADD,
    "NPY_DISABLE_CPU_FEATURES": " ".join(
        np.show_config("dicts")["SIMD Extensions"].get("found", [])
    ),
}


def start(*options, **environment):
    return subprocess.Popen(
        [sys.executable, digests.__file__, *options],
        env=os.environ | {"JAX_PLATFORMS": "cpu"} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def assert_identical(process, num_devices):
    try:
        output, _ = process.communicate(timeout=900)
    finally:
        process.kill()
    assert process.returncode == 0, output
    assert f"on {num_devices} x" in output
    assert output.count(" identical ") == len(RUNS)


@pytest.mark.parametrize("name", RUNS)
def test_draws_match_their_digest(name):
    with jax.default_device(jax.devices()[0]):  # or small runs would leave a GPU for the CPU
        assert fingerprint(RUNS[name]()) == DIGESTS[name]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("num_devices", "options", "environment"),
    [
        pytest.param(2, [], {"JAX_ENABLE_X64": "1"}, id="2 devices, x64"),
        pytest.param(3, [], OLD_PROCESSOR, id="3 devices, SSE 4.2"),
        pytest.param(4, ["--gpu-tiling"], {}, id="4 devices, the GPU's tiling"),
    ],
)
def test_digests_hold(num_devices, options, environment):
    process = start(*options, JAX_NUM_CPU_DEVICES=str(num_devices), **environment)
    assert_identical(process, num_devices)


@pytest.mark.slow
def test_digests_hold_on_two_hosts():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    hosts = [start("--host", address, "2", number, JAX_NUM_CPU_DEVICES="1") for number in "01"]
    try:
        for host in hosts:
            assert_identical(host, 2)
    finally:
        for host in hosts:
            host.kill()
