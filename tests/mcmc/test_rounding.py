"""Floats too coarse for a posterior fail the verdict, whatever the kernel and the record."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import norm, poisson

from jaxsample import mcmc


def kernels(mean, sd):
    def log_density(x):
        return norm.logpdf(x, mean, sd).sum()

    def draw(key, x):
        return mean + sd * jax.random.normal(key, jnp.shape(x))

    return {
        "walk": lambda: mcmc.random_walk(log_density, 2 * np.asarray(sd)),
        "independence": lambda: mcmc.metropolis(
            log_density, draw, log_proposal=lambda to, _: log_density(to)
        ),
        "conditional": lambda: mcmc.conditional(draw),
        "hmc": lambda: mcmc.hmc(log_density),
        "nuts": lambda: mcmc.nuts(log_density, max_doublings=4),
    }


SLOW = [pytest.param(name, marks=pytest.mark.slow) for name in ("independence", "hmc", "nuts")]


@pytest.mark.parametrize("name", ["walk", "conditional", *SLOW])
def test_a_time_in_float32_is_not_trusted_even_if_it_is_recorded_from_its_origin(key, name):
    mean, sd = np.array([0, 1.7e9]), np.array([1, 50])
    chains = mcmc.run(key, kernels(mean, sd)[name](), mean, 500, record=lambda x: x - mean)
    assert not chains.verdict
    assert "'position[1]' is near 1.7e+09, where float32 numbers are 128 apart" in str(
        chains.verdict
    )


def test_an_entry_that_rounding_holds_still_is_not_trusted(key):
    mean = np.array([0, 1.7e9])
    assert "rounding" in str(mcmc.run(key, kernels(mean, 1)["conditional"](), mean, 200).verdict)


def test_the_same_time_is_right_in_float64_or_with_a_wider_spread(key):
    wide = mcmc.run(key, kernels(1.7e9, 1e4)["walk"](), 1.7e9, 5000)
    with jax.enable_x64():
        fine = mcmc.run(key, kernels(1.7e9, 50)["walk"](), 1.7e9, 5000)
    for chains, sd in ((wide, 1e4), (fine, 50)):
        assert chains.verdict
        assert chains.summary()["sd"].item() == pytest.approx(sd, rel=0.06)


@pytest.mark.parametrize(
    ("log_density", "start", "scale"),
    [
        (lambda x: norm.logpdf(x) - 2.5e6, 0.0, 2.4),
        (lambda x: poisson.logpmf(4e6, x), 4e6, 4e3),  # small, but a difference of large terms
    ],
)
def test_a_coarse_log_density_is_not_trusted(key, log_density, start, scale):
    sweep = mcmc.gibbs([mcmc.random_walk(log_density, scale)])
    assert "rounding decides" in str(mcmc.run(key, sweep, start, 1000).verdict)
