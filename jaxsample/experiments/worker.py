"""Each cell runs in a process of its own.

Its compile time and peak memory then owe nothing to the cells before it, it can have its own
number of CPU devices, and if it runs out of memory the others go on.
"""

import importlib.metadata
import json
import os
import platform
import subprocess
import sys
import threading
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil
from jax.sharding import Mesh

import jaxsample as js
from jaxsample.core import imports
from jaxsample.core.errors import JaxsampleError
from jaxsample.experiments import measures
from jaxsample.experiments.cells import Cell
from jaxsample.experiments.schema import Settings
from jaxsample.runtime.devices import AXIS, using
from jaxsample.runtime.workers import num_cores

_LIBRARIES = ("jax", "jaxlib", "numpy", "scipy")
_START = f"import {imports.__name__} as i; i.collect_seldom(); import {__name__} as worker"


def describe_machine() -> dict[str, dict[str, Any]]:
    """The `versions` and the `hardware`. Asking here would hold a GPU that the cells need."""
    return _ask({"task": "describe"})


def measure(cell: Settings, folder: Path, seeds: list[int]) -> list[dict[str, Any]]:
    request = {"task": "measure", "cell": cell, "folder": str(folder), "seeds": seeds}
    return _ask(request, JAX_ENABLE_COMPILATION_CACHE="false")


def digests(cell: Settings, folder: Path, seeds: list[int]) -> list[str]:
    return _ask({"task": "digests", "cell": cell, "folder": str(folder), "seeds": seeds})


def serve(parent: int) -> None:
    """Answer the request on standard input."""
    threading.Thread(target=_end_with, args=(psutil.Process(parent),), daemon=True).start()
    warnings.simplefilter("ignore")  # the parent has shown the input's, and verdicts are recorded
    try:
        reply = {"result": _answer(**json.load(sys.stdin))}
    except JaxsampleError as error:
        reply = {"error": str(error)}
    print("\n" + json.dumps(reply))


def _end_with(parent: psutil.Process) -> None:
    """A command that is killed must not leave a cell running."""
    parent.wait()
    os._exit(1)


def _ask(request: dict[str, Any], **variables: str) -> Any:
    ended = subprocess.run(
        [sys.executable, "-P", "-c", f"{_START}; worker.serve({os.getpid()})"],
        input=json.dumps(request).encode(),
        capture_output=True,
        env=os.environ | variables | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    if ended.returncode:
        last_words = ended.stderr.decode(errors="replace").strip().splitlines()[-1:]
        cause = last_words[0] if last_words else "It may have run out of memory."
        raise JaxsampleError(f"Its process ended with status {ended.returncode}. {cause}")
    reply = json.loads(ended.stdout.splitlines()[-1])
    if "error" in reply:
        raise JaxsampleError(reply["error"])
    return reply["result"]


def _answer(task: str, **request: Any) -> Any:
    if task == "describe":
        return _machine()
    cell = Cell.of(request["cell"])
    if count := cell.method.devices:
        jax.config.update("jax_num_cpu_devices", count)
    run = measures.measure if task == "measure" else measures.digests
    with using(Mesh(np.array(jax.local_devices()[:count]), (AXIS,))):
        return run(cell, Path(request["folder"]), request["seeds"])


def _machine() -> dict[str, dict[str, Any]]:
    versions = {"jaxsample": js.__version__, "python": platform.python_version()}
    devices = jax.local_devices()
    return {
        "versions": versions | {name: importlib.metadata.version(name) for name in _LIBRARIES},
        "hardware": {
            "system": platform.platform(),
            "processor": _processor(),
            "cores": num_cores(),
            "memory_gib": round(psutil.virtual_memory().total / 2**30),
            "platform": devices[0].platform,
            "device": devices[0].device_kind,
            "devices": len(devices),
        },
    }


def _processor() -> str:
    """Linux gives the processor's name only in a file."""
    source = Path("/proc/cpuinfo")
    lines = source.read_text().splitlines() if source.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())
