"""Exact elimination on a million variables, and the likeliest state beside pyAgrum's `mpe`.

Usage: python -m benchmarks.networks.exact [large [MODEL ...] | explain [NETWORK ...]]
"""

import functools
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import jaxsample as js
from benchmarks.harness import KEY, cases, heading, output_of, row, timed

PEER_SECONDS = 60
PYAGRUM = """
import json, resource, sys, time
import pyagrum
resource.setrlimit(resource.RLIMIT_AS, (2**32, 2**32))
net, evidence = pyagrum.loadBN(sys.argv[1]), json.loads(sys.argv[2])
start = time.perf_counter()
engine = pyagrum.LazyPropagation(net)
engine.setEvidence(dict(evidence))
try:
    best = engine.mpe()
except pyagrum.FatalError:  # "Empty tensor", on most of the public networks
    best = None
seconds = time.perf_counter() - start
print(json.dumps([seconds, best and [best[net.variable(v).name()] for v in range(net.size())]]))
"""


def large(names: list[str], count: int = 10**6) -> None:
    heading(
        f"{count:,} variables", "Model", "States", "query, s", "sample 10, s", "most_probable, s"
    )
    rng, later = np.random.default_rng(0), np.arange(1, count)
    chain = np.c_[later - 1, later]
    for name, states, edges in [
        ("chain", 2, chain),
        ("chain", 8, chain),
        ("star", 2, np.c_[0 * later, later]),
        ("random tree", 3, np.c_[rng.integers(later), later]),
        ("ladder", 2, np.r_[chain[::2], np.c_[later[:-1] - 1, later[1:]]]),
    ]:
        if names and name not in names:
            continue
        fields = np.arange(count)[:, None], rng.random((count, states))
        net = js.MarkovNet.from_arrays(
            [states] * count, [(edges, rng.random([states] * 2)), fields]
        )
        seconds = []
        for solve in (js.query, functools.partial(js.sample, num_draws=10), js.most_probable):
            taken, result = timed(functools.partial(solve, KEY, net))
            seconds.append(taken if result.method == "exact" else "not exact")
        row(name, states, *seconds)


def problems(names: list[str]) -> Iterator[tuple[str, js.BayesNet, dict]]:
    yield from (case[:3] for case in cases(names))
    for count, num_parents in [(50, 4), (70, 3), (140, 2)]:
        net = js.random_dag(KEY, count, num_parents=num_parents)
        yield f"random, {count} x {num_parents} parents", net, dict.fromkeys(net.variables[-5:], 0)


def explain(names: list[str]) -> None:
    heading("The likeliest state", "Network", "Seconds", "Log weight", "pyAgrum, s", "Log weight")
    js.most_probable(KEY, js.load("asia"))  # pyAgrum's imports are not timed either
    for name, net, evidence in problems(names):
        seconds, best = timed(functools.partial(js.most_probable, KEY, net, evidence=evidence))
        codes = [(net.variables.index(v), net.states(v).index(s)) for v, s in evidence.items()]
        with tempfile.TemporaryDirectory() as folder:
            js.save(net, path := Path(folder) / "net.bif")
            try:
                command = sys.executable, "-c", PYAGRUM, path, json.dumps(codes)
                taken, found = json.loads(output_of(*command, timeout=PEER_SECONDS))
                theirs = taken, f"{net.log_weight(found):.4f}" if found else "raised an error"
            except subprocess.SubprocessError:
                theirs = "failed", f"in {PEER_SECONDS} s and 4 GiB"
        gap = f" (gap {best.gap:.2g})" if best.gap else ""
        row(name, seconds, f"{best.log_weight:.4f}{gap}", *theirs)


if __name__ == "__main__":
    which = sys.argv[1:2]
    if which != ["explain"]:
        large(sys.argv[2:])
    if which != ["large"]:
        explain(sys.argv[2:])
