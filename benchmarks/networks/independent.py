"""Forward, likelihood-weighted and rejection draws into a data frame, beside R's bnlearn.

Usage: python -m benchmarks.networks.independent [NETWORK]...   (needs Rscript with bnlearn)
"""

import statistics
import sys

import jaxsample as js
from benchmarks.harness import (
    HERE,
    KEY,
    best_time,
    heading,
    network_names,
    network_path,
    output_of,
    row,
)

PEER_VALUES = 10**7
OUR_VALUES = 10**8


def leaf_evidence(net: js.BayesNet, count: int) -> dict:
    """The first few leaves, in the states of one forward draw."""
    parents = {parent for name in net.variables for parent in net.parents(name)}
    draw = js.forward(KEY, net, 1).to_pandas().iloc[0]
    return {name: draw[name] for name in [v for v in net.variables if v not in parents][:count]}


def compare(name: str) -> tuple[list[float], list[float]]:
    """Our rates and bnlearn's: node draws a second, twice, and then accepted draws a second."""
    net = js.load(network_path(name))
    many, few = leaf_evidence(net, 10), leaf_evidence(net, 3)
    jobs = [
        "\t".join([method, str(PEER_VALUES // len(net)), *sum(evidence.items(), ())])
        for method, evidence in (("forward", {}), ("lw", many), ("ls", few))
    ]
    lines = output_of(
        "Rscript", HERE / "networks" / "bnlearn.R", network_path(name), *jobs
    ).splitlines()
    (forward, n), (weighted, _), (rejected, accepted) = (map(float, line.split()) for line in lines)
    theirs = [n * len(net) / forward, n * len(net) / weighted, accepted / rejected]

    n = OUR_VALUES // len(net)
    wanted = int(n * accepted / (PEER_VALUES // len(net)))
    seconds = [
        best_time(lambda: js.forward(KEY, net, n).to_pandas()),
        best_time(lambda: js.importance(KEY, net, n, evidence=many, proposal="prior").to_pandas()),
        best_time(lambda: js.rejection(KEY, net, wanted, evidence=few).to_pandas()),
    ]
    return [n * len(net) / seconds[0], n * len(net) / seconds[1], wanted / seconds[2]], theirs


def main() -> None:
    heading(
        "Independent draws", "Network", "Forward, M/s", "bnlearn", "Ratio", "Weighting, M/s",
        "bnlearn", "Ratio", "Accepted, k/s", "bnlearn", "Ratio",
    )  # fmt: skip
    ratios = []
    for name in sys.argv[1:] or network_names():
        pairs = list(zip(*compare(name), (1e6, 1e6, 1e3), strict=True))
        ratios.append([ours / theirs for ours, theirs, _ in pairs])
        row(name, *(cell for a, b, unit in pairs for cell in (a / unit, b / unit, a / b)))
    means = map(statistics.geometric_mean, zip(*ratios, strict=True))
    row("Geometric mean", *(cell for mean in means for cell in ("", "", mean)))


if __name__ == "__main__":
    main()
