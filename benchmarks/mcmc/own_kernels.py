"""Users' kernels beside the same samplers in a jitted, vmapped BlackJAX loop.

Usage: python -m benchmarks.mcmc.own_kernels

The posterior is a logistic regression's, with 10 weights and 200 rows. Each side burns in for 500
steps and returns its draws on the host. The first call includes compiling.
"""

import functools
from collections.abc import Callable

import blackjax
import jax
import jax.numpy as jnp
import numpy as np

import jaxsample as js
from benchmarks.harness import KEY, heading, row, timed

BURN_IN, SCALE, START = 500, 0.15, np.zeros(10, np.float32)
RNG = np.random.default_rng(0)
FEATURES = RNG.normal(size=(200, 10)).astype(np.float32)
SIGNS = np.sign(FEATURES @ RNG.normal(0, 0.5, 10) + RNG.logistic(size=200)).astype(np.float32)


def log_density(weights: jax.Array) -> jax.Array:
    return jax.nn.log_sigmoid(SIGNS * (FEATURES @ weights)).sum() - weights @ weights / 2


def scanned(algorithm: blackjax.base.SamplingAlgorithm, key: jax.Array, state, count: int):
    def step(state, key):
        state, _ = algorithm.step(key, state)
        return state, state.position

    return jax.lax.scan(step, state, jax.random.split(key, count))[1]


def their_walk(key: jax.Array, count: int) -> jax.Array:
    walk = blackjax.normal_random_walk(log_density, jnp.full(10, SCALE))
    return scanned(walk, key, walk.init(jnp.asarray(START)), BURN_IN + count)[BURN_IN:]


def their_nuts(key: jax.Array, count: int) -> jax.Array:
    warm_key, key = jax.random.split(key)
    warm_up = blackjax.window_adaptation(blackjax.nuts, log_density)
    (state, tuned), _ = warm_up.run(warm_key, jnp.asarray(START), BURN_IN)
    return scanned(blackjax.nuts(log_density, **tuned), key, state, count)


def compare(name: str, kernel: js.mcmc.Kernel, peer: Callable, num_chains: int, count: int) -> None:
    loop = jax.jit(jax.vmap(functools.partial(peer, count=count)))
    sides = [
        lambda: js.mcmc.run(KEY, kernel, START, count, num_chains=num_chains, burn_in=BURN_IN),
        lambda: np.asarray(loop(jax.random.split(KEY, num_chains))),
    ]
    (cold, *warm), (their_cold, *their_warm) = ([timed(run)[0] for _ in range(3)] for run in sides)
    ours, theirs = min(warm), min(their_warm)
    row(name, num_chains, f"{count:,}", cold, their_cold, ours, theirs, theirs / ours)


if __name__ == "__main__":
    heading(
        "Your own kernels", "Kernel", "Chains", "Draws each", "First, s", "BlackJAX", "Again, s",
        "BlackJAX", "Ratio",
    )  # fmt: skip
    walk, nuts = js.mcmc.random_walk(log_density, SCALE), js.mcmc.nuts(log_density, warm_up=BURN_IN)
    compare("Random walk", walk, their_walk, 4, 20_000)
    compare("Random walk", walk, their_walk, 256, 1_000)
    compare("NUTS", nuts, their_nuts, 4, 2_000)
