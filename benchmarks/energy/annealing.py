"""Annealing the Gset beside dwave-samplers: the time to an equal mean cut, once compiled.

Usage: python -m benchmarks.energy.annealing   (needs dwave-samplers, and the public data)
"""

import functools

import numpy as np

import jaxsample as js
from benchmarks.harness import DATA, KEY, heading, row, timed

RUNS = 16


def mean_cut(model: js.Ising, codes: np.ndarray) -> float:
    return float((model.log_weight(codes).mean() - np.sum(model.couplings)) / 2)


def theirs(model: js.Ising, sweeps: int) -> tuple[float, float]:
    import dimod
    from dwave.samplers import SimulatedAnnealingSampler

    bonds = *model.edges.T, np.negative(model.couplings)
    problem = dimod.BQM.from_numpy_vectors(np.zeros(len(model)), bonds, 0, "SPIN")
    sampler = SimulatedAnnealingSampler()
    seconds, found = timed(
        lambda: sampler.sample(problem, num_reads=RUNS, num_sweeps=sweeps, seed=0)
    )
    return seconds, mean_cut(model, found.record.sample[:, np.argsort(found.variables)] > 0)


def compare(name: str, their_sweeps: int) -> None:
    """Our sweeps grow by half until the mean cut is at least theirs."""
    model = js.load_gset(DATA / "gset" / f"{name}.txt.gz")
    run = functools.partial(js.anneal, KEY, model, num_chains=RUNS)
    first_call, _ = timed(functools.partial(run, num_sweeps=1))
    their_seconds, their_cut = theirs(model, their_sweeps)
    for sweeps in (their_sweeps * 1.5 ** np.arange(-5, 6)).astype(int).tolist():
        seconds, found = timed(functools.partial(run, num_sweeps=sweeps))
        if (cut := mean_cut(model, found.values)) >= their_cut:
            break
    row(
        name, their_sweeps, f"{their_cut:,.1f}", their_seconds, sweeps, f"{cut:,.1f}", seconds,
        their_seconds / seconds, first_call,
    )  # fmt: skip


if __name__ == "__main__":
    heading(
        "Annealing", "Graph", "dwave's sweeps", "Mean cut", "Seconds", "Our sweeps", "Mean cut",
        "Seconds", "Ratio", "First call, s",
    )  # fmt: skip
    for graph in "G1", "G11", "G14", "G22":
        compare(graph, 10_000)
