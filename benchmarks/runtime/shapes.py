"""First and second calls of every network sampler, on shapes that are awkward for them.

Usage: python -m benchmarks.runtime.shapes [SHAPE]...
"""

import sys
import warnings
from collections.abc import Callable

import numpy as np

import jaxsample as js
from benchmarks.harness import KEY, heading, row, timed


def star(count: int) -> js.BayesNet:
    tables = [[0.5, 0.5], *[[[0.6, 0.4], [0.3, 0.7]]] * count]
    return js.BayesNet.from_arrays([[], *[[0]] * count], list(map(np.array, tables)))


SHAPES: dict[str, Callable[[], js.BayesNet]] = {
    "tiny": lambda: js.load("asia"),
    "chain": lambda: js.random_dag(KEY, 10_000, num_parents=1, window=1),
    "star": lambda: star(5000),
    "states": lambda: js.random_dag(KEY, 10, num_parents=1, num_states=1000),
    "dense": lambda: js.random_dag(KEY, 10_000, num_parents=3),
}


def calls(net: js.BayesNet) -> dict[str, Callable[[], object]]:
    last = net.variables[-1]
    seen = {"evidence": {last: net.states(last)[0]}}
    return {
        "forward, 1": lambda: js.forward(KEY, net, 1).to_pandas(),
        "forward, 10,000": lambda: js.forward(KEY, net, 10_000).to_pandas(),
        "rejection, 10,000": lambda: js.rejection(KEY, net, 10_000, **seen),
        "importance, 10,000": lambda: js.importance(KEY, net, 10_000, **seen),
        "gibbs, 1 chain": lambda: js.gibbs(
            KEY, net, 500, num_chains=1, updates="single-site", **seen
        ),
        "gibbs, 64 chains": lambda: js.gibbs(KEY, net, 100, **seen).verdict,
        "query": lambda: js.query(KEY, net, **seen),
        "sample, 10,000": lambda: js.sample(KEY, net, 10_000, **seen),
    }


def main(*names: str) -> None:
    heading("Seconds, first call / second", "Shape", *calls(SHAPES["tiny"]()))
    warnings.simplefilter("ignore", js.UnreliableWarning)
    for name in names or SHAPES:
        pairs = ((timed(call)[0], timed(call)[0]) for call in calls(SHAPES[name]()).values())
        row(name, *(f"{first:.2g} / {second:.2g}" for first, second in pairs))


if __name__ == "__main__":
    main(*sys.argv[1:])
