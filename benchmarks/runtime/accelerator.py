"""Check the digests, and time each kernel on generated inputs, on whatever device JAX finds.

Usage: python -m benchmarks.runtime.accelerator   (with thrml installed, Ising Gibbs runs beside it)

The inputs fill an accelerator, and are cut down on a CPU. No part starts after seven minutes.
"""

import functools
import importlib.util
import sys
import time

import jax

import jaxsample as js
from benchmarks.energy import sweeps
from benchmarks.harness import HERE, KEY, best_time, heading, row, timed
from benchmarks.lda import scale as lda_scale
from benchmarks.networks import ising

SECONDS = 7 * 60
SCALE = 1 if jax.default_backend() == "cpu" else 64


def report(work: str, count: int, run) -> None:
    first, best = timed(run)[0], best_time(run, 2)
    row(work, count / best / 1e9, best, first - best)


def counting(net, num_draws: int, **settings):
    """A query that spends its whole budget. Its draws never leave the device."""
    return functools.partial(
        js.query, KEY, net, tolerance=1e-9, max_draws=num_draws, allow_partial=True, **settings
    )


def networks() -> None:
    heading("Networks", "Work", "G values/s", "Seconds", "First call's extra")
    net, num_draws = js.random_dag(KEY, 1024, num_parents=3), 2**18 * SCALE
    seen = {name: net.states(name)[0] for name in net.variables[-8:]}
    values = num_draws * len(net)
    report("Forward, counted", values, counting(net, num_draws, method="forward"))
    report("Forward, fetched", values // 8, lambda: js.forward(KEY, net, num_draws // 8))
    weighting = counting(net, num_draws, evidence=seen, method="importance", proposal="prior")
    report("Likelihood weighting, counted", values, weighting)
    grid, chains = js.ising_grid(256), 8 * SCALE
    settings = {"num_chains": chains, "burn_in": 500, "updates": "single-site"}
    report("Ising Gibbs", 501 * chains * len(grid), lambda: js.gibbs(KEY, grid, 1, **settings))


def beside_thrml() -> None:
    if importlib.util.find_spec("thrml") is None:
        print("\nTHRML is not installed, so Ising Gibbs was not compared with it.")
    else:
        shapes = [(32, 4 * SCALE), (32, 64 * SCALE), (128, 4 * SCALE)]
        ising.compare(shapes, 2 * 10**7 * SCALE, last_only=True)


def energy_models() -> None:
    if importlib.util.find_spec("thrml") is not None:
        sweeps.main()


def main() -> int:
    start = time.monotonic()
    sys.path.insert(0, str(HERE.parent / "tests" / "reproducibility"))
    differing = importlib.import_module("digests").check()
    for part in (networks, lda_scale.throughput, beside_thrml, energy_models):
        if time.monotonic() - start < SECONDS:
            part()
        else:
            print(f"\nOut of time before {part.__name__}.")
    return 1 if differing else 0


if __name__ == "__main__":
    sys.exit(main())
