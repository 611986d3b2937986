"""Run one cell in this process, and measure it."""

import contextlib
import functools
import math
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import jax
import numpy as np
import psutil
from jax.sharding import Mesh

import jaxsample as js
from jaxsample.core.archive import fingerprint
from jaxsample.core.errors import TooLargeError
from jaxsample.experiments.settings import Settings, arguments_for, key_of, load_input, sampler

Measures: TypeAlias = dict[str, Any]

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
    "perplexity": "held-out perplexity",
}
"""The numeric columns of the results, and their labels in a plot."""

_COMPILE_EVENTS = "/jax/core/compile/"


def digests(cell: Settings, folder: Path, seeds: list[int], mesh: Mesh) -> list[str]:
    job = _job(cell, folder, mesh)
    return [job.digest(job.draw(seed)) for seed in seeds]


def measure(cell: Settings, folder: Path, seeds: list[int], mesh: Mesh) -> list[Measures]:
    """One call that plans and compiles, and then a timed call for each seed."""
    job = _job(cell, folder, mesh)
    with stopwatch() as first:
        job.draw(seeds[0])
    shared = {
        "devices": mesh.size,
        "compile_seconds": first["compile"],
        "first_call_seconds": first["total"],
        # Read now, since scoring may take more memory than sampling did.
        "peak_memory_mib": _peak_memory() / 2**20,
    }
    if all(statistics := [device.memory_stats() for device in mesh.local_devices]):
        shared["peak_device_memory_mib"] = max(s["peak_bytes_in_use"] for s in statistics) / 2**20

    def timed(seed: int) -> Measures:
        with stopwatch() as clock:
            result = job.draw(seed)
        seconds = clock["total"] - clock["compile"]
        speed = {"run_seconds": seconds, "values_per_second": job.num_values(result) / seconds}
        return shared | speed | job.scores(result) | {"digest": job.digest(result)}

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


class _Job:
    def __init__(self, cell: Settings, given: Any, mesh: Mesh) -> None:
        self._cell, self._given, self._mesh = cell, given, mesh
        self._sampler = sampler(cell)
        self._arguments = arguments_for(self._sampler, cell)
        self._arguments.pop("corpus", None)  # there it is a name, and here the thing itself

    def draw(self, seed: int) -> Any:
        return self._sampler(key_of(seed), self._given, mesh=self._mesh, **self._arguments)


class _NetworkJob(_Job):
    def digest(self, draws: "js.Samples") -> str:
        return fingerprint(np.moveaxis(draws.values, 0, -1))  # as they lie in memory: no copy

    def num_values(self, draws: "js.Samples") -> int:
        """Of the unobserved variables, in all draws or in all sweeps, whether kept or not."""
        count = len(draws)
        if self._cell["method"] == "gibbs":
            settings = (js.gibbs.__kwdefaults__ or {}) | self._cell
            count = count * settings["thin"] + settings["num_chains"] * settings["burn_in"]
        return count * (len(draws.domain) - len(draws.observed))

    def scores(self, draws: "js.Samples") -> Measures:
        scores: Measures = {"total_draws": len(draws)}
        if hasattr(draws, "acceptance_rate"):
            scores["tries_per_draw"] = 1 / draws.acceptance_rate
        if not self._cell.get("score", True):
            return scores
        scores["reliable"] = draws.verdict.ok
        if exact := self._exact:
            gaps = (draws.marginal(name) - exact.marginal(name) for name in exact.variables)
            scores["error"] = max((float(gap.abs().max()) for gap in gaps), default=0.0)
            if isinstance(self._given, js.BayesNet):
                scores["evidence_probability"] = math.exp(exact.log_evidence or 0.0)
        return scores

    @functools.cached_property
    def _exact(self) -> "js.Answer | None":
        evidence = self._cell.get("evidence")
        try:
            return js.query(key_of(0), self._given, evidence=evidence, method="exact")
        except TooLargeError:
            return None


class _TopicJob(_Job):
    def __init__(self, cell: Settings, corpus: "js.lda.Corpus", mesh: Mesh) -> None:
        self._unseen = None
        if "held_out" in cell:  # the same tokens for every seed
            corpus, self._unseen = js.lda.split_tokens(key_of(0), corpus, cell["held_out"])
        super().__init__(cell, corpus, mesh)

    def digest(self, model: "js.lda.TopicModel") -> str:
        chains = map(model.chain, range(len(model.state.chains)))
        return fingerprint(*(t for c in chains for t in (c.topic_word_counts, c.doc_topic_counts)))

    def num_values(self, model: "js.lda.TopicModel") -> int:
        return self._given.num_tokens * model.state.sweep * len(model.state.chains)

    def scores(self, model: "js.lda.TopicModel") -> Measures:
        from jaxsample.lda.model.evaluation import perplexity_of

        if self._unseen is None:
            return {}
        return {"perplexity": perplexity_of(model.doc_topic, model.topic_word, self._unseen.counts)}


def _job(cell: Settings, folder: Path, mesh: Mesh) -> _NetworkJob | _TopicJob:
    kind = _TopicJob if cell["method"] == "lda" else _NetworkJob
    return kind(cell, load_input(cell, folder), mesh)


def _peak_memory() -> int:
    """The most bytes that this process has held."""
    if sys.platform == "linux":  # where `getrusage` would count the parent's peak too
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    elif sys.platform == "win32":  # noqa: RET505 - mypy needs the chain
        return psutil.Process().memory_info().peak_wset
    else:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
