"""What the benchmarks share: the public data, a stopwatch and a table."""

import compileall
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxsample as js
from jaxsample.runtime.workers import num_cores

HERE = Path(__file__).parent
DATA = Path(os.environ.get("JAXSAMPLE_DATA", HERE.parents[1] / "shared" / "data"))
KEY = jax.random.key(0)


def network_path(name: str) -> Path:
    if not DATA.is_dir():
        sys.exit("This benchmark needs the public data files: set JAXSAMPLE_DATA to their folder.")
    return DATA / "networks" / f"{name}.bif.gz"


def network_names() -> list[str]:
    return sorted(path.name.split(".")[0] for path in network_path("").parent.glob("*.bif.gz"))


def cases(names: list[str]) -> Iterator[tuple[str, js.BayesNet, dict, dict[str, np.ndarray]]]:
    """Each network with its evidence and exact marginals."""
    for name in names or network_names():
        if (path := DATA / "cases" / f"{name}.json").exists():
            case, net = json.loads(path.read_text()), js.load(network_path(name))
            exact = case["marginals"].items()
            truth = {v: np.array([row[state] for state in net.states(v)]) for v, row in exact}
            yield name, net, case["evidence"], truth


def timed(run: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = run()
    return time.perf_counter() - start, result


def best_time(run: Callable[[], Any], repeats: int = 3) -> float:
    """The best of several runs, after one that compiles."""
    run()
    return min(timed(run)[0] for _ in range(repeats))


def output_of(*command: Any, timeout: float | None = None) -> str:
    return subprocess.run(
        list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, timeout=timeout
    ).stdout


def in_new_process(code: str, timeout: float | None = None) -> tuple[float, float, str]:
    """Seconds, peak GiB and output of some Python, with `jax`, `js` and `key` defined."""
    program = (
        f"import jax, jaxsample as js; key = jax.random.key(0)\n{code}\n"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    seconds, output = timed(lambda: output_of(sys.executable, "-c", program, timeout=timeout))
    *printed, kibibytes = output.splitlines()
    return seconds, int(kibibytes) / 2**20, "\n".join(printed)


def compile_sources() -> None:
    """As pip does when it installs, so that no new process is timed compiling a clone's files."""
    compileall.compile_dir(Path(js.__file__).parent, quiet=1)


def heading(title: str, *columns: str) -> None:
    device = jax.devices()[0].device_kind
    print(f"\n## {title} (JAX {jax.__version__}, {device}, {num_cores()} cores)\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells: Any) -> None:
    def show(cell: Any) -> str:
        if isinstance(cell, float):
            return f"{cell:,.0f}" if abs(cell) >= 100 else f"{cell:.3g}"
        return str(cell)

    print("|", " | ".join(map(show, cells)), "|", flush=True)
