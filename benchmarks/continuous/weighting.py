"""Draws from linear-Gaussian networks into a data frame, beside R's bnlearn.

Usage: python -m benchmarks.continuous.weighting [NODES]...   (needs Rscript with bnlearn)
"""

import sys
import tempfile
from pathlib import Path

import jax
import numpy as np

import jaxsample as js
from benchmarks.harness import HERE, KEY, best_time, heading, output_of, row, timed

SIZES = (7, 100, 2000)
FEW_DRAWS = (1000, 10_000)
MOST_VALUES = 2 * 10**7
MOST_PARENTS = 4


def random_nodes(count: int) -> list[js.Gaussian]:
    rng = np.random.default_rng(count)
    nodes = []
    for child in range(count):
        parents = np.sort(rng.choice(child, min(child, rng.integers(MOST_PARENTS + 1)), False))
        slopes = {f"x{parent}": rng.uniform(-0.5, 0.5) for parent in parents}
        nodes.append(js.Gaussian(f"x{child}", rng.normal(), rng.uniform(0.5, 2), slopes))
    return nodes


def bnlearn_seconds(nodes: list[js.Gaussian], counts: list[int]) -> list[list[float]]:
    lines = ([n.name, n.intercept, n.sd, *sum(n.slopes.items(), ())] for n in nodes)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "network.txt")
        path.write_text("".join(" ".join(map(str, line)) + "\n" for line in lines))
        output = output_of("Rscript", HERE / "continuous" / "continuous.R", path, *counts)
    return [list(map(float, line.split())) for line in output.splitlines()]


def compare(size: int) -> None:
    nodes, counts = random_nodes(size), sorted({*FEW_DRAWS, MOST_VALUES // size})
    net, seen = js.HybridNet(nodes), {nodes[-1].name: 0}
    jax.clear_caches()
    first_call, _ = timed(lambda: js.forward(KEY, net, 1))
    for n, theirs in zip(counts, bnlearn_seconds(nodes, counts), strict=True):
        ours = [
            best_time(lambda n=n: js.forward(KEY, net, n).to_pandas()),
            best_time(lambda n=n: js.importance(KEY, net, n, evidence=seen).to_pandas()),
        ]
        millions = n * size / 1e6
        cells = [(millions / a, millions / b, b / a) for a, b in zip(ours, theirs, strict=True)]
        row(f"{size:,}", f"{n:,}", *cells[0], *cells[1], first_call)


def main() -> None:
    heading(
        "Linear-Gaussian networks", "Nodes", "Draws", "Forward, M/s", "rbn", "Ratio",
        "Weighting, M/s", "cpdist", "Ratio", "First call, s",
    )  # fmt: skip
    for size in map(int, sys.argv[1:] or SIZES):
        compare(size)


if __name__ == "__main__":
    main()
