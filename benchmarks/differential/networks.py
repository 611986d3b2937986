"""Discrete networks with several modes, too densely connected to eliminate.

In each, the weight of a state depends on a few counts, so the oracle is a sum over those. States
are permuted variable by variable, which hides that from the samplers.
"""

import contextlib
import functools
import io
import itertools
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import comb, gammaln, logsumexp, softmax

import jaxsample as js
from benchmarks.differential.trials import Case, Result
from jaxsample.cli import main as command

NUM_IMPUTED = 400


def case(net, evidence: dict, truth: dict[str, np.ndarray], **options) -> Case:
    """Every route to the marginals of the variables in `truth`."""
    targets, frame = list(truth), pd.DataFrame([evidence])

    def read(result) -> Result:
        values, errors = ([get(v) for v in targets] for get in (result.marginal, result.stderr))
        return Result(np.concatenate(values), np.concatenate(errors), bool(result.verdict))

    def draws(sampler, count: int):
        return lambda key: read(sampler(key, net, count, evidence=evidence, **options))

    def query_cases(key) -> Result:
        found = js.query_cases(key, net, frame, targets, **options)
        values = np.concatenate([found.marginal(v).iloc[0] for v in targets])
        errors = np.concatenate([found.stderr(v).iloc[0] for v in targets])
        return Result(values, errors, bool(np.isfinite(values).all()))

    def impute(key) -> Result:
        rows = js.impute(key, net, frame, NUM_IMPUTED, **options)
        shares = np.array([(rows[v] == state).mean() for v in targets for state in net.states(v)])
        errors = np.sqrt((shares * (1 - shares) + 2 / NUM_IMPUTED) / NUM_IMPUTED)
        return Result(shares, errors, bool((rows.status == "ok").all()))

    tempered = {"evidence": evidence, "method": "tempering", "tolerance": 0.03}
    routes = {
        "query": lambda key: read(js.query(key, net, targets, evidence=evidence, **options)),
        "tempering": lambda key: read(js.query(key, net, targets, **tempered, **options)),
        "gibbs": draws(js.gibbs, 500),
        "sample": draws(js.sample, 5000),
        "importance": draws(js.importance, 20_000),
    }
    if evidence:
        routes |= {"query_cases": query_cases, "impute": impute}
    if evidence and not (options or net.noisy_nodes):  # a file would need their full tables
        routes["command"] = lambda _: by_command(net, evidence, targets)
    return Case(np.concatenate(list(truth.values())), routes)


def by_command(net, evidence: dict, targets: list[str]) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        js.save(net, path := Path(folder) / "model.bif")
        findings = [f"-e{name}={state}" for name, state in evidence.items()]
        with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.suppress(SystemExit):
            command(["query", str(path), *(f"--target={v}" for v in targets), *findings, "--json"])
    if not output.getvalue():
        return Result(np.empty(0), np.empty(0), trusted=False)
    answer = json.loads(output.getvalue())
    flat = (
        [x for v in targets for x in answer[part][v].values()] for part in ("marginals", "stderr")
    )
    return Result(*map(np.array, flat), answer["reliable"])


def diagnosis(rng, priors: list[np.ndarray], num_parts: int) -> Case:
    """Hubs cause hidden parts. Each part has a reading, and each pair one that they agree."""
    sizes, flips = [len(prior) for prior in priors], rng.integers(2, size=num_parts)
    owners = np.arange(num_parts) % len(priors)
    on = [
        rng.choice([0.03, 0.97], sizes[owner])
        if sizes[owner] > 2
        else np.array([rng.choice([0.03, 0.2]), 0.98])
        for owner in owners
    ]
    reading = rng.uniform(0.45, 0.55, (num_parts, 2))
    agree = 0.5 + rng.uniform(0.1, 0.4) / num_parts * np.array([[1, -1], [-1, 1]])
    nodes, pairs = [], list(itertools.combinations(range(num_parts), 2))
    for i, (owner, flip) in enumerate(zip(owners, flips, strict=True)):
        states = np.arange(2) ^ flip
        nodes.append(js.Node(f"x{i}", [0, 1], binary(on[i])[:, states], [f"h{owner}"]))
        nodes.append(js.Node(f"y{i}", [0, 1], binary(reading[i, states]), [f"x{i}"]))
    for i, j in pairs:
        table = binary(agree if flips[i] == flips[j] else agree[::-1])
        nodes.append(js.Node(f"z{i}_{j}", [0, 1], table, [f"x{i}", f"x{j}"]))
    nodes += [js.Node(f"h{h}", range(len(prior)), prior) for h, prior in enumerate(priors)]

    count, logs = np.arange(num_parts + 1), np.zeros(sizes)
    by_count = count * (num_parts - count) * np.log(agree[0, 1] / agree[0, 0])
    for setting in np.ndindex(*sizes):
        parts = (binary(on[i][setting[owner]]) * reading[i] for i, owner in enumerate(owners))
        prior = sum(np.log(prior[state]) for prior, state in zip(priors, setting, strict=True))
        logs[setting] = prior + logsumexp(by_count, b=functools.reduce(np.convolve, parts))
    joint = softmax(logs)
    truth = {f"h{h}": np.einsum(joint, range(len(sizes)), [h]) for h in range(len(sizes))}
    return case(js.BayesNet(nodes), {n.name: 1 for n in nodes if n.name[0] in "yz"}, truth)


def hub(rng) -> Case:
    return diagnosis(rng, [rng.dirichlet(np.ones(rng.choice([2, 3, 5, 8])))], 60)


def several_hubs(rng) -> Case:
    count = rng.integers(2, 4)
    return diagnosis(rng, list(rng.dirichlet(np.ones(2), count)), 30 * count)


def rare_cause(rng) -> Case:
    """A tree, with too little memory to eliminate it."""
    count, prior = rng.integers(300, 3000), binary(10 ** rng.uniform(-9, -2))
    causes, readings = binary(np.array([0.5, rng.uniform(0.7, 0.95)])), binary(np.array([0.2, 0.8]))
    seen = (rng.random(count) < (causes @ readings)[rng.integers(2), 1]).astype(int)
    nodes = [js.Node("fault", [0, 1], prior)]
    nodes += [js.Node(f"x{i}", [0, 1], causes, ["fault"]) for i in range(count)]
    nodes += [js.Node(f"y{i}", [0, 1], readings, [f"x{i}"]) for i in range(count)]
    truth = softmax(np.log(prior) + np.log(causes @ readings)[:, seen].sum(axis=1))
    evidence = {f"y{i}": state for i, state in enumerate(seen.tolist())}
    return case(js.BayesNet(nodes), evidence, {"fault": truth}, memory_budget=2**12)


def first_order(rng) -> Case:
    """Potts's model on a complete graph, near its transition. A faint field favours one state."""
    count, size = 60, rng.choice([4, 6, 8])
    coupling = 2 * (size - 1) / (size - 2) * np.log(size - 1) * rng.uniform(0.95, 1.15) / count
    field, labels = np.eye(size)[0] * 3 / count, np.argsort(rng.random((count, size)))
    pairs = np.array(list(itertools.combinations(range(count), 2)))
    same = labels[pairs[:, 0], :, None] == labels[pairs[:, 1], None, :]
    factors = [(pairs, np.exp(coupling * same)), (np.arange(count)[:, None], np.exp(field[labels]))]

    n = np.arange(count + 1)
    weights = np.exp(coupling * n * (n - 1) / 2 + field[:, None] * n - gammaln(n + 1))
    first = weights[0] * functools.reduce(np.convolve, weights[1:])[count::-1]
    share = np.average(n / count, weights=first)
    marginal = np.where(field > 0, share, (1 - share) / (size - 1))
    net = js.MarkovNet.from_arrays([size] * count, factors)
    return case(net, {}, {net.variables[v]: marginal[labels[v]] for v in range(2)})


def planted(rng) -> Case:
    """Every three spins prefer the product that they have in one planted state."""
    count, spins = 40, rng.choice([-1, 1], 40)
    triples = np.array(list(itertools.combinations(range(count), 3)))
    coupling = rng.uniform(0.6, 0.9) * count / len(triples)
    parity = -((-1.0) ** np.indices([2] * 3).sum(axis=0))
    tables = np.exp(coupling * spins[triples].prod(axis=1)[:, None, None, None] * parity)

    total = 2 * np.arange(count + 1) - count
    energy = coupling * (total**3 - (3 * count - 2) * total) / 6
    overlap = np.average(total / count, weights=comb(count, np.arange(count + 1)) * np.exp(energy))
    net = js.MarkovNet.from_arrays([2] * count, [(triples, tables)])
    return case(net, {}, {net.variables[v]: binary((1 + spins[v] * overlap) / 2) for v in range(2)})


def noisy_findings(rng) -> Case:
    """Three kinds of rare disease, twelve of each, and 40 noisy-MAX findings that all may cause."""
    kinds, each, size = 3, 12, rng.choice([2, 3])
    priors, counts = 10 ** rng.uniform(-2.5, -1.3, kinds), np.indices([each + 1] * kinds).T
    logs = (np.log(comb(each, counts)) + counts * np.log(priors / (1 - priors))).sum(axis=-1)
    names = [f"d{kind}_{i}" for kind in range(kinds) for i in range(each)]
    nodes = [
        js.Node(name, [0, 1], binary(p)) for name, p in zip(names, priors.repeat(each), strict=True)
    ]
    evidence, none = {}, np.eye(size)[0]
    for finding in range(40):
        effects, leak = rng.dirichlet(np.ones(size), kinds), 0.98 * none + 0.02 / size
        table = js.NoisyMax([[none, effect] for effect in effects.repeat(each, axis=0)], leak)
        nodes.append(js.Node(f"f{finding}", range(size), table, names))
        at_most = leak.cumsum() * (effects.cumsum(axis=1) ** counts[..., None]).prod(axis=-2)
        likelihood = np.diff(at_most, prepend=0)
        evidence[f"f{finding}"] = state = int(rng.choice(size, p=likelihood[1, 1, 1]))
        logs += np.log(likelihood[..., state])
    shares = (softmax(logs)[..., None] * counts).sum(axis=(0, 1, 2)) / each
    return case(js.BayesNet(nodes), evidence, {f"d{k}_0": binary(shares[k]) for k in range(kinds)})


def binary(chance) -> np.ndarray:
    return np.stack([1 - np.asarray(chance), chance], axis=-1)


FAMILIES = {
    family.__name__: family
    for family in (hub, several_hubs, rare_cause, first_order, planted, noisy_findings)
}
