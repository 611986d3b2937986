"""How often each method's 95% intervals cover the exact marginals.

Usage: python -m benchmarks.networks.calibration
"""

import warnings

import jax
import numpy as np

import jaxsample as js
from benchmarks.harness import KEY, heading, row

NUM_MODELS, NUM_SEEDS, NUM_DRAWS = 4, 50, 4096
TIGHT = 2**11

METHODS = {
    "forward": lambda key, net, _: js.forward(key, net, NUM_DRAWS),
    "rejection": lambda key, net, e: js.rejection(key, net, NUM_DRAWS, evidence=e),
    "rejection, ratio": lambda key, net, e: js.rejection(
        key, net, NUM_DRAWS, evidence=e, estimator="ratio"
    ),
    "likelihood weighting": lambda key, net, e: js.importance(
        key, net, NUM_DRAWS, evidence=e, proposal="prior"
    ),
    "mini-buckets": lambda key, net, e: js.importance(
        key, net, NUM_DRAWS, evidence=e, memory_budget=TIGHT
    ),
    "single-site Gibbs": lambda key, net, e: js.gibbs(
        key, net, 1024, evidence=e, updates="single-site"
    ),
    "blocked Gibbs": lambda key, net, e: js.gibbs(key, net, 1024, evidence=e, memory_budget=TIGHT),
}


def coverage(method: str, model_key: jax.Array) -> list[tuple[bool, bool]]:
    """For each interval, whether it covers and whether its run had a good verdict."""
    net = js.random_dag(model_key, 20, num_parents=3)
    evidence = {} if method == "forward" else {v: net.states(v)[0] for v in net.variables[-4:]}
    exact = js.query(KEY, net, evidence=evidence, method="exact")
    covered = []
    for key in jax.random.split(model_key, NUM_SEEDS):
        draws = METHODS[method](key, net, evidence)
        for name in exact.variables:
            state = net.states(name)[0]
            low, high = draws.probability({name: state}).interval()
            covered.append((low <= exact.marginal(name)[state] <= high, bool(draws.verdict)))
    return covered


def main() -> None:
    heading("Calibration", "Method", "Intervals", "Covered, %", "Trusted, %", "Of those covered, %")
    warnings.simplefilter("ignore", js.UnreliableWarning)
    for method in METHODS:
        keys = jax.random.split(KEY, NUM_MODELS)
        covered, trusted = np.concatenate([coverage(method, key) for key in keys]).T
        shares = (covered, trusted, covered[trusted])
        row(method, len(covered), *(f"{100 * share.mean():.1f}" for share in shares))


if __name__ == "__main__":
    main()
