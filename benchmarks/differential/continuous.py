"""Rare branches, jumps and drifts, coarse floats and latent classes, against closed forms."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.scipy.stats import norm
from scipy import special, stats

import jaxsample as js
from benchmarks.differential.trials import Case, Result

STATES = ["ok", "fault"]
NUM_STEPS = 300
SENSORS = {
    "Gaussian": js.Gaussian("y", slopes={"x": 1}),
    "Custom": js.Custom("y", lambda key, x: x + jax.random.normal(key), ["x"], norm.logpdf),
}


def estimates(found: list[js.Estimate], verdict: js.Verdict) -> Result:
    return Result(*np.array([(one.value, one.stderr) for one in found]).T, bool(verdict))


def rare_branch(rng: np.random.Generator) -> Case:
    """A fault whose offset is anything from a few to a million times the sensor's noise."""
    prior, sds = 10 ** rng.uniform(-7, -1), [rng.choice([0, 1.0]), 10 ** rng.uniform(0.5, 6)]
    y, priors = rng.uniform(0, 9), [1 - prior, prior]
    logs = np.log(priors) + stats.norm.logpdf(y, 0, np.hypot(sds, 1))
    offsets = {
        "Gaussian": js.Gaussian("x", sd=sds, given="s"),
        "Custom": js.Custom("x", lambda key, s: jnp.array(sds)[s] * jax.random.normal(key), ["s"]),
    }

    def weigh(offset: str, sensor: str, key: jax.Array) -> Result:
        net = js.HybridNet([js.Node("s", STATES, priors), offsets[offset], SENSORS[sensor]])
        draws = js.importance(key, net, 100_000, evidence={"y": y})
        log_evidence = js.Estimate(draws.log_evidence, draws.log_evidence_stderr)
        return estimates([draws.probability({"s": "fault"}), log_evidence], draws.verdict)

    pairs = itertools.product(offsets, SENSORS)
    routes = {"-".join(pair): functools.partial(weigh, *pair) for pair in pairs}
    return Case(np.array([special.softmax(logs)[1], special.logsumexp(logs)]), routes)


@functools.cache  # each network with a custom node compiles anew
def level_net(sd: float, sensor: str) -> js.DynamicNet:
    later = [js.Gaussian("x", 0, sd, {"x[t-1]": 1}), SENSORS[sensor]]
    return js.DynamicNet([js.Gaussian("x")], later)


@functools.cache
def regime_net(change: float, sensor: str) -> js.DynamicNet:
    moves = [[1 - change, change], [change, 1 - change]]
    later = [js.Node("s", STATES, moves, ["s[t-1]"]), js.Gaussian("x", [0, 1], 0, given="s")]
    return js.DynamicNet([js.Node("s", STATES, [0.5, 0.5])], [*later, SENSORS[sensor]])


def local_level(rng: np.random.Generator, sd: float, surprise: np.ndarray) -> Case:
    """Every filtered mean and the log-likelihood, by the Kalman filter."""
    level = rng.normal() + np.cumsum(sd * rng.normal(size=NUM_STEPS))
    seen = level + rng.normal(size=NUM_STEPS) + surprise
    mean, variance, log_likelihood, means = 0.0, 1.0, 0.0, []
    for y in seen:
        log_likelihood += stats.norm.logpdf(y, mean, np.sqrt(variance + 1))
        gain = variance / (variance + 1)
        mean, variance = mean + gain * (y - mean), gain + sd**2
        means.append(mean)

    def follow(sensor: str, key: jax.Array) -> Result:
        run = js.particle_filter(key, level_net(sd, sensor), {"y": seen}, history=True)
        return filtered(
            run, run.history.mean("x"), run.history.stderr("x"), run.particles.mean("x")
        )

    truth = np.array([*means, mean, log_likelihood])
    return Case(truth, {sensor: functools.partial(follow, sensor) for sensor in SENSORS})


def filtered(run, values: pd.Series, errors: pd.Series, last: js.Estimate) -> Result:
    """Errors from 16 blocks have Student's tails, and a history has hundreds of entries."""
    ends = estimates([last, run.log_likelihood], run.verdict)
    return Result(
        np.append(values, ends.values), np.append(1.4 * errors, ends.stderrs), ends.trusted
    )


def jump(rng: np.random.Generator) -> Case:
    after = np.arange(NUM_STEPS) > rng.integers(150, 290)
    return local_level(rng, rng.choice([0.01, 0.1]), rng.uniform(0, 4) * after)


def drift(rng: np.random.Generator) -> Case:
    return local_level(rng, rng.choice([1e-6, 0.01]), np.linspace(0, rng.uniform(0, 4), NUM_STEPS))


def outlier(rng: np.random.Generator) -> Case:
    at = np.arange(NUM_STEPS) == rng.integers(100, NUM_STEPS)
    return local_level(rng, rng.choice([0.1, 1]), rng.uniform(0, 25) * at)


def static_parameter(rng: np.random.Generator) -> Case:
    return local_level(rng, rng.choice([0, 1e-6]), np.full(NUM_STEPS, rng.uniform(0, 4)))


def seldom_change(rng: np.random.Generator) -> Case:
    """A state that the model expects to last, and that changes. The truth is the forward pass."""
    change = rng.choice([0, 1e-9, 1e-4])
    moves = np.array([[1 - change, change], [change, 1 - change]])
    seen = rng.normal(size=NUM_STEPS) + (np.arange(NUM_STEPS) > rng.integers(50, 200))
    belief, log_likelihood, faults = np.full(2, 0.5), 0.0, []
    for densities in stats.norm.pdf(seen[:, None], [0, 1]):
        log_likelihood += np.log(belief @ densities)
        belief = belief * densities / (belief @ densities)
        faults.append(belief[1])
        belief = belief @ moves

    def follow(sensor: str, key: jax.Array) -> Result:
        run = js.particle_filter(key, regime_net(change, sensor), {"y": seen}, history=True)
        columns = (table["fault"] for table in (run.history.marginal("s"), run.history.stderr("s")))
        return filtered(run, *columns, run.particles.probability({"s": "fault"}))

    truth = np.array([*faults, faults[-1], log_likelihood])
    return Case(truth, {sensor: functools.partial(follow, sensor) for sensor in SENSORS})


def coarse_floats(rng: np.random.Generator) -> Case:
    """A standard normal, far from 0 or under a large constant, by its first two moments."""
    mean, constant = np.rint(10 ** rng.uniform(0, 8.5)), 0.0
    if rng.random() < 0.5:
        mean, constant = constant, mean

    def log_density(x: jax.Array) -> jax.Array:
        return -0.5 * (x - mean) ** 2 - constant

    kernels = {
        "random_walk": js.mcmc.random_walk(log_density, 2.4),
        "conditional": js.mcmc.conditional(lambda key, _: mean + jax.random.normal(key)),
    }

    def walk(name: str, key: jax.Array) -> Result:
        chains = js.mcmc.run(key, kernels[name], float(mean), 20_000)
        moments = chains.summary(lambda x: (x - mean) ** jnp.arange(1, 3))
        return Result(
            moments["mean"].to_numpy(), moments["stderr"].to_numpy(), bool(chains.verdict)
        )

    return Case(np.array([0, 1]), {name: functools.partial(walk, name) for name in kernels})


def latent_class(rng: np.random.Generator) -> Case:
    """Classes that a prior or a few labels name. The truth is their share of the cases."""
    size = int(rng.integers(2, 5))
    shares = special.softmax(np.arange(size) * 0.7)
    symptoms = np.where(np.arange(size)[:, None] == np.arange(3 * size) % size, 0.9, 0.1)
    classes = rng.choice(size, 2000, p=shares)
    frame = pd.DataFrame((rng.random((2000, 3 * size)) < symptoms[classes]) * 1).add_prefix("x")
    tables = {name: np.c_[1 - p, p] for name, p in zip(frame, symptoms.T, strict=True)}
    leaves = [js.Node(name, [0, 1], table, ["c"]) for name, table in tables.items()]
    net = js.BayesNet([js.Node("c", list(range(size)), shares), *leaves])

    def learn(cases: pd.DataFrame, prior, key: jax.Array) -> Result:
        fit = js.learn(key, net, cases, prior=prior)
        return Result(fit.mean().table("c"), fit.draws("c").std(axis=(0, 1)), bool(fit.verdict))

    labelled = frame.assign(c=pd.Series(classes[:40], dtype="Int64"))
    routes = {
        "expert": functools.partial(learn, frame, {v: 10 * net.table(v) for v in net.variables}),
        "shares": functools.partial(learn, frame, {"c": 200 * shares}),
        "labels": functools.partial(learn, labelled, 1.0),
    }
    return Case(np.bincount(classes) / len(classes), routes)


FAMILIES = {
    family.__name__: family
    for family in (
        rare_branch,
        jump,
        drift,
        outlier,
        static_parameter,
        seldom_change,
        coarse_floats,
        latent_class,
    )
}
