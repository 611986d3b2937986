"""The bootstrap particle filter, beside the `particles` package on the same models and data.

Both resample systematically below half the particles. "History" also keeps each step's mean and
variance. Our default would filter the linear models exactly, so it is not used. The last columns
show that both compute the same log-likelihood.

Usage: python -m benchmarks.continuous.filtering [MODEL]...   (needs `pip install particles`)
"""

import math
import sys
import warnings
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import particles
from particles import collectors, kalman, state_space_models

import jaxsample as js
from benchmarks.harness import KEY, heading, row, timed

RUNS = ((100, 1000), (10_000, 200), (1_000_000, 10))
"""Particles and steps."""

Pair = tuple[js.DynamicNet, state_space_models.StateSpaceModel]


def linear() -> Pair:
    transition = [js.Gaussian("x", slopes={"x[t-1]": 0.9}), js.Gaussian("y0", slopes={"x": 1})]
    theirs = kalman.LinearGauss(rho=0.9, sigmaX=1.0, sigmaY=1.0, sigma0=1.0)
    return js.DynamicNet([js.Gaussian("x")], transition), theirs


def linear_10d(size: int = 10, noise: float = 3.0) -> Pair:
    """Every state reads all ten of the step before, and has a sensor of its own."""
    axes = range(size)
    matrix = 0.4 ** (1.0 + abs(np.subtract.outer(axes, axes)))
    slopes = [{f"x{j}[t-1]": matrix[i, j] for j in axes} for i in axes]
    states = [js.Gaussian(f"x{i}", slopes=slopes[i]) for i in axes]
    sensors = [js.Gaussian(f"y{i}", sd=noise, slopes={f"x{i}": 1}) for i in axes]
    theirs = kalman.MVLinearGauss(matrix, np.eye(size), np.eye(size), noise**2 * np.eye(size))
    return js.DynamicNet([js.Gaussian(f"x{i}") for i in axes], states + sensors), theirs


def volatility(mu: float = -1.0, rho: float = 0.95, sigma: float = 0.3) -> Pair:
    """A custom density."""
    returns = js.Custom(
        "y0",
        lambda key, x: jnp.exp(x / 2) * jax.random.normal(key),
        ["x"],
        lambda y, x: -0.5 * (math.log(2 * math.pi) + x + y * y * jnp.exp(-x)),
    )
    first = js.Gaussian("x", mu, sigma / math.sqrt(1 - rho**2))
    later = js.Gaussian("x", mu * (1 - rho), sigma, {"x[t-1]": rho})
    theirs = state_space_models.StochVol(mu=mu, rho=rho, sigma=sigma)
    return js.DynamicNet([first], [later, returns]), theirs


def population() -> Pair:
    """The theta-logistic model, as a custom mean with Gaussian noise."""
    mean = js.Custom("mean", lambda _, x: _grown(x), ["x[t-1]"])
    transition = [mean, js.Gaussian("x", sd=0.47, slopes={"mean": 1}), _CENSUS]
    return js.DynamicNet([js.Gaussian("mean", sd=0), js.Gaussian("x")], transition), _THETA_LOGISTIC


def population_random() -> Pair:
    """The same model, as one custom node that draws with `jax.random`."""
    size = js.Custom("x", lambda key, x: _grown(x) + 0.47 * jax.random.normal(key), ["x[t-1]"])
    return js.DynamicNet([js.Gaussian("x")], [size, _CENSUS]), _THETA_LOGISTIC


def _grown(x: jax.Array) -> jax.Array:
    return x + 0.15 - 0.12 * jnp.exp(0.1 * x)


_CENSUS = js.Gaussian("y0", sd=0.39, slopes={"x": 1})
_THETA_LOGISTIC = state_space_models.ThetaLogistic(
    tau0=0.15, tau1=0.12, tau2=0.1, sigmaX=0.47, sigmaY=0.39
)


MODELS = {
    model.__name__: model
    for model in (linear, linear_10d, volatility, population, population_random)
}


def simulate(net: js.DynamicNet, num_steps: int) -> dict[str, np.ndarray]:
    path = js.forward(KEY, net.unroll(num_steps), 1).values.reshape(num_steps, -1)
    return {name: path[:, v] for v, name in enumerate(net.variables) if name.startswith("y")}


def best_of_two(run: Callable[[], float]) -> tuple[float, float]:
    return min(timed(run) for _ in range(2))


def compare(name: str, count: int, num_steps: int) -> None:
    net, model = MODELS[name]()
    seen = simulate(net, num_steps)
    data = list(np.column_stack(list(seen.values())))

    def ours(history: bool, steps: int = num_steps) -> float:
        some = {name: column[:steps] for name, column in seen.items()}
        run = js.particle_filter(KEY, net, some, count, proposal="prior", history=history)
        return run.log_likelihood.value

    def theirs(history: bool, steps: int = num_steps) -> float:
        bootstrap = state_space_models.Bootstrap(ssm=model, data=data[:steps])
        run = particles.SMC(bootstrap, N=count, collect=[collectors.Moments()] * history)
        run.run()
        return float(run.logLt)

    cells, first_calls, millions = [], [], count * num_steps / 1e6
    for history in (False, True):
        first_calls.append(timed(lambda history=history: ours(history, steps=1))[0])
        (a, our_value), (b, their_value) = (
            best_of_two(lambda run=run, history=history: run(history)) for run in (ours, theirs)
        )
        cells += [millions / a, millions / b, b / a]
    values = (f"{value:.2f}" for value in (our_value, their_value))
    row(name, f"{count:,}", f"{num_steps:,}", *cells, first_calls[0], *values)


def main() -> None:
    heading(
        "Particle filter", "Model", "Particles", "Steps", "M particle steps/s", "particles",
        "Ratio", "With history", "particles", "Ratio", "First call, s", "Log-likelihood",
        "particles",
    )  # fmt: skip
    with warnings.catch_warnings(action="ignore", category=js.UnreliableWarning):
        for name in sys.argv[1:] or MODELS:
            for count, num_steps in RUNS:
                compare(name, count, num_steps)


if __name__ == "__main__":
    main()
