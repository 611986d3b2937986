"""The Gibbs kernel with traced parameters in a user's `scan`, beside THRML and JAX by hand.

Usage: python -m benchmarks.energy.sweeps   (needs thrml)
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxsample as js
from benchmarks.harness import KEY, best_time, heading, row
from benchmarks.networks.ising import COUPLING, thrml_sampler
from jaxsample.kernels import gibbs


def stepped(model: Any, chains: int, sweeps: int) -> Callable[[], np.ndarray]:
    @jax.jit
    def run(key: jax.Array, model: Any) -> jax.Array:
        def sweep(state: Any, _: None) -> tuple[Any, None]:
            return gibbs.step(key, model, state)[0], None

        start = gibbs.init(key, model, jnp.arange(chains))
        return jax.lax.scan(sweep, start, length=sweeps)[0].values

    model = jax.device_put(model)
    return lambda: np.asarray(run(KEY, model))


def in_one_run(model: Any, chains: int, sweeps: int) -> Callable[[], np.ndarray]:
    model, start = jax.device_put(model), gibbs.init(KEY, model, np.arange(chains))
    return lambda: np.asarray(gibbs.run(KEY, model, start, np.array([sweeps]))[1][0])


def by_hand(model: js.RBM, chains: int, sweeps: int) -> Callable[[], np.ndarray]:
    @jax.jit
    def run(key: jax.Array, model: js.RBM) -> jax.Array:
        def layer(key: jax.Array, fields: jax.Array) -> jax.Array:
            return jax.random.bernoulli(key, jax.nn.sigmoid(fields)).astype(float)

        def sweep(visible: jax.Array, key: jax.Array) -> tuple[jax.Array, None]:
            first, second = jax.random.split(key)
            hidden = layer(first, visible @ model.weights + model.hidden_bias)
            return layer(second, hidden @ model.weights.T + model.visible_bias), None

        start = jnp.zeros((chains, model.num_visible))
        return jax.lax.scan(sweep, start, jax.random.split(key, sweeps))[0].astype(np.uint8)

    model = jax.device_put(model)
    return lambda: np.asarray(run(KEY, model))


def compare(name: str, model: Any, chains: int, sweeps: int, peer: Callable[[], Any]) -> None:
    runs = stepped(model, chains, sweeps), in_one_run(model, chains, sweeps), peer
    step, run, theirs = (len(model) * chains * sweeps / best_time(f, 2) / 1e6 for f in runs)
    row(name, chains, step, run, theirs, step / theirs, run / theirs)


def compare_all(
    grids: list[tuple[int, int]], machines: list[tuple[int, int, int]], updates: int
) -> None:
    columns = "Model", "Chains", "`step`, M updates/s", "`run`"
    heading("Ising models", *columns, "THRML", "Ratio, `step`", "Ratio, `run`")
    for side, chains in grids:
        model, sweeps = (
            js.Ising(js.grid_edges(side), COUPLING),
            max(100, updates // side**2 // chains),
        )
        compare(f"{side}x{side}", model, chains, sweeps, thrml_sampler(side, chains, 1, sweeps))
    heading("RBMs", *columns, "By hand", "Ratio, `step`", "Ratio, `run`")
    for visible, hidden, chains in machines:
        machine = js.RBM(np.random.default_rng(0).normal(-0.01, 0.1, (visible, hidden)))
        sweeps = max(100, updates // len(machine) // chains)
        compare(f"{visible}x{hidden}", machine, chains, sweeps, by_hand(machine, chains, sweeps))


def main() -> None:
    if jax.default_backend() == "cpu":
        compare_all([(32, 256), (256, 8), (256, 1)], [(784, 128, 128)], 4 * 10**7)
    else:
        grids, machines = [(32, 256), (32, 4096), (256, 512)], [(784, 128, 128), (784, 512, 8192)]
        compare_all(grids, machines, 10**9)


if __name__ == "__main__":
    main()
