"""Single-site Gibbs on an Ising torus, beside THRML.

Usage: python -m benchmarks.networks.ising   (needs thrml)
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

import jaxsample as js
from benchmarks.harness import KEY, best_time, heading, row

COUPLING = 0.3
UPDATES = 10**8


def thrml_sampler(side: int, chains: int, draws: int, thin: int) -> Callable[[], np.ndarray]:
    from thrml import Block, SamplingSchedule, SpinNode, sample_states
    from thrml.models import IsingEBM, IsingSamplingProgram, hinton_init

    nodes = [SpinNode() for _ in range(side**2)]
    grid = np.arange(side**2).reshape(side, side)
    pairs = [zip(grid.flat, np.roll(grid, 1, axis).flat, strict=True) for axis in (0, 1)]
    edges = [(nodes[a], nodes[b]) for direction in pairs for a, b in direction]
    model = IsingEBM(
        nodes, edges, jnp.zeros(side**2), jnp.full(len(edges), COUPLING), jnp.array(1.0)
    )
    colours = np.indices(grid.shape).sum(axis=0) % 2
    blocks = [Block([nodes[site] for site in grid[colours == colour]]) for colour in (0, 1)]
    program, schedule = IsingSamplingProgram(model, blocks, []), SamplingSchedule(thin, draws, thin)
    starts, keys = hinton_init(KEY, model, blocks, (chains,)), jax.random.split(KEY, chains)
    run = jax.jit(jax.vmap(lambda k, s: sample_states(k, program, schedule, s, [], [Block(nodes)])))
    return lambda: np.asarray(run(keys, starts)[0])


def our_sampler(side: int, chains: int, draws: int, thin: int) -> Callable[[], np.ndarray]:
    net = js.ising_grid(side, COUPLING)
    settings = {"num_chains": chains, "burn_in": 0, "thin": thin, "updates": "single-site"}
    return lambda: js.gibbs(KEY, net, draws, **settings).values


def correlation(draws: np.ndarray, side: int) -> float:
    """Between neighbours in the last draw: a check that both sides sample the same model."""
    spins = draws[:, -1].reshape(-1, side, side)
    return float(2 * (spins == np.roll(spins, 1, axis=1)).mean() - 1)


def compare(shapes: list[tuple[int, int]], updates: int, *, last_only: bool = False) -> None:
    """With `last_only`, a further row keeps one sweep, which leaves out the transfers."""
    heading(
        "Ising Gibbs", "Grid", "Chains", "Sweeps kept", "M updates/s", "THRML", "Ratio",
        "Neighbour correlation, both",
    )  # fmt: skip
    for side, chains in shapes:
        sweeps = max(100, updates // (side**2 * chains) // 10 * 10)
        for thin in (1, 10, sweeps) if last_only else (1, 10):
            runs = [
                make(side, chains, sweeps // thin, thin) for make in (our_sampler, thrml_sampler)
            ]
            ours, theirs = (sweeps * side**2 * chains / best_time(run, 2) / 1e6 for run in runs)
            check = ", ".join(f"{correlation(run(), side):.3f}" for run in runs)
            row(f"{side}x{side}", chains, f"1 in {thin}", ours, theirs, ours / theirs, check)


if __name__ == "__main__":
    compare([(32, 256), (256, 8), (256, 1)], UPDATES)
