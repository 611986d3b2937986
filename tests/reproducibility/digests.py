"""Check the recorded digests of every `*_draws.py` module here, on the devices that JAX finds.

Usage: python tests/reproducibility/digests.py [--gpu-tiling] [--host ADDRESS COUNT NUMBER]
"""

import argparse
import dataclasses
import importlib
import sys
from pathlib import Path

import jax
from jax.sharding import Mesh

from jaxsample.core.archive import fingerprint
from jaxsample.runtime import tiling
from jaxsample.runtime.devices import using


def collect(table):
    """One of the modules' tables, `RUNS`, `DIGESTS` or `KERNELS`, joined over all of them."""
    names = sorted(path.stem for path in Path(__file__).parent.glob("*_draws.py"))
    return {
        f"{name.removesuffix('_draws')}: {title}": entry
        for name in names
        for title, entry in getattr(importlib.import_module(name), table).items()
    }


def small_gpu_tiling():
    """The GPU's wide, padded and unrolled steps, in chunks that a CPU can afford."""
    return dataclasses.replace(tiling.GPU, step_size=2**14, tile_size=2**18, chunk_size=2**19)


def check():
    """Print each run's digest, and return how many differ from the recorded ones."""
    recorded, differing = collect("DIGESTS"), 0
    print(f"JAX {jax.__version__} on {jax.device_count()} x {jax.devices()[0].device_kind}")
    with using(Mesh(jax.devices(), "devices")):
        for name, run in collect("RUNS").items():
            digest = fingerprint(run())
            same = digest == recorded.get(name)
            differing += not same
            print(f"{digest} {'identical' if same else 'DIFFERENT'} {name}", flush=True)
    return differing


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu-tiling", action="store_true")
    parser.add_argument("--host", nargs=3, metavar=("ADDRESS", "COUNT", "NUMBER"))
    options = parser.parse_args()
    if options.gpu_tiling:
        tiling.CPU = small_gpu_tiling()
    if options.host:
        address, count, number = options.host
        jax.distributed.initialize(
            address, int(count), int(number), coordinator_bind_address=address
        )
    return 1 if check() else 0


if __name__ == "__main__":
    sys.exit(main())
