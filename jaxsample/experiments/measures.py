"""Run one cell in this process, and measure it."""

import contextlib
import math
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import psutil

from jaxsample.experiments.cells import Cell
from jaxsample.runtime.devices import flat_mesh

MEASURES = {
    "devices": "devices",
    "compile_seconds": "compile time (s)",
    "first_call_seconds": "first call (s)",
    "run_seconds": "run time (s)",
    "peak_memory_mib": "peak memory (MiB)",
    "peak_device_memory_mib": "peak device memory (MiB)",
    "values_per_second": "values drawn a second",
    "total_draws": "draws",
    "tries_per_draw": "tries for each accepted draw",
    "evidence_probability": "P(e)",
    "error": "worst error of a marginal",
    "log_evidence": "log P(e), or log Z",
    "log_evidence_stderr": "standard error of log P(e), or of log Z",
    "best_log_weight": "best log weight",
    "mean_log_weight": "mean of the chains' best log weights",
    "best_objective": "best cut, or value of the QUBO",
    "mean_objective": "mean of the chains' cuts, or values of the QUBO",
    "gap": "gap to the bound on the log weight",
    "graph_score": "BDeu score of the best graph",
    "wrong_edges": "missing and extra edges",
    "accuracy": "share of right predictions",
    "perplexity": "held-out perplexity",
    "agreement": "agreement of the chains' topics",
}
"""The numeric columns of the results, and their labels in a plot."""

_COMPILE_EVENTS = "/jax/core/compile/"


def digests(cell: Cell, folder: Path, seeds: list[int]) -> list[str]:
    draw = cell.method.bind(cell.input.load(folder))
    return [cell.method.digest(draw(seed)) for seed in seeds]


def measure(cell: Cell, folder: Path, seeds: list[int]) -> list[dict[str, Any]]:
    """Each seed's `digest` and `measures`. A first call, before theirs, plans and compiles."""
    method, given, mesh = cell.method, cell.input.load(folder), flat_mesh()
    draw = method.bind(given)
    with stopwatch() as first:
        draw(seeds[0])
    shared = {
        "devices": mesh.size,
        "compile_seconds": first["compile"],
        "first_call_seconds": first["total"],
        # Read now, since scoring may take more memory than sampling did.
        "peak_memory_mib": _peak_memory() / 2**20,
    }
    if all(statistics := [device.memory_stats() for device in mesh.local_devices]):
        shared["peak_device_memory_mib"] = max(s["peak_bytes_in_use"] for s in statistics) / 2**20
    scores, objectives = method.scorer(given), cell.input.objectives(folder)

    def timed(seed: int) -> dict[str, Any]:
        with stopwatch() as clock:
            result = draw(seed)
        seconds = clock["total"] - clock["compile"]
        count, quality = method.num_values(result), scores(result)
        speed = {"run_seconds": seconds, "values_per_second": count and count / seconds}
        found = shared | speed | quality | objectives(quality)
        measures = {name: value for name, value in found.items() if value is not None}
        return {"seed": seed, "digest": method.digest(result), "measures": measures}

    return [timed(seed) for seed in seeds]


@contextlib.contextmanager
def stopwatch() -> Iterator[dict[str, float]]:
    """The block's `total` seconds, and those in which JAX traced, lowered or compiled."""
    spans, seconds = [], {"compile": 0.0}

    def note(event: str, start_time: float, end_time: float, **_: Any) -> None:
        if event.startswith(_COMPILE_EVENTS):
            spans.append((start_time, end_time))

    jax.monitoring.register_event_time_span_listener(note)
    began = time.perf_counter()
    try:
        yield seconds
    finally:
        jax.monitoring.unregister_event_time_span_listener(note)
    seconds["total"], reached = time.perf_counter() - began, -math.inf
    for start, end in sorted(spans):  # they nest, and those of several threads overlap
        seconds["compile"] += max(0.0, end - max(start, reached))
        reached = max(reached, end)


def _peak_memory() -> int:
    """The most bytes that this process has held."""
    if sys.platform == "linux":  # where `getrusage` would count the parent's peak too
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    elif sys.platform == "win32":  # noqa: RET505 - mypy needs the chain
        return psutil.Process().memory_info().peak_wset
    else:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
