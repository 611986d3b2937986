"""Models whose chains are slow, with too little memory to eliminate them. log Z is checked too.

The oracle is a transfer matrix, or a sum over an RBM's hidden units.
"""

import numpy as np
from scipy.special import expit, logsumexp, softmax

import jaxsample as js
from benchmarks.differential.trials import Case, Result

SETTINGS = {"memory_budget": 2**12}


def case(model, marginals: np.ndarray, log_total: float) -> Case:
    def query(method: str):
        def route(key) -> Result:
            answer = js.query(key, model, method=method, tolerance=0.03, **SETTINGS)
            values = np.append(answer.probabilities, answer.log_evidence)
            return Result(values, np.append(answer.stderrs, answer.log_evidence_stderr))

        return route

    routes = {"query": query("auto"), "tempering": query("tempering")}
    return Case(np.append(marginals, log_total), routes)


def lattice(pairs: np.ndarray, singles: np.ndarray, side: int) -> Case:
    """From logs for each edge of an open square, first across and then down, and for each site."""
    sites, size = np.arange(side**2).reshape(side, side), singles.shape[1]
    ends = (sites[:, :-1], sites[:, 1:]), (sites[:-1], sites[1:])
    edges = np.vstack([np.column_stack([a.ravel(), b.ravel()]) for a, b in ends])
    across, down = np.split(pairs, 2)
    across, down = across.reshape(side, -1, size, size), down.reshape(-1, side, size, size)
    states, columns = np.array(list(np.ndindex(*[size] * side))), np.arange(side)
    rows = singles.reshape(side, 1, side, size)[:, 0, columns, states].sum(axis=-1)
    rows += across[:, columns[:-1], states[:, :-1], states[:, 1:]].sum(axis=-1)

    def messages(rows: np.ndarray, down: np.ndarray) -> np.ndarray:
        found = [np.zeros(len(states))]
        for row, links in zip(rows, down, strict=False):
            logs = found[-1] + row
            for link in links:  # sums out the first site, and appends the one below it
                logs = logsumexp(logs.reshape(size, -1, 1) + link[:, None], axis=0).ravel()
            found.append(logs)
        return np.array(found)

    logs = rows + messages(rows, down) + messages(rows[::-1], down[::-1].swapaxes(2, 3))[::-1]
    marginals = np.einsum("rs,sck->rck", softmax(logs, axis=1), np.eye(size)[states])
    model = js.FactorGraph([size] * side**2, [(edges, pairs), (sites.reshape(-1, 1), singles)])
    return case(model, marginals, logsumexp(logs[0]))


def glass(rng, side: int = 14) -> Case:
    """Couplings of plus or minus 1.5, and faint fields."""
    couplings, spins = rng.choice([-1.5, 1.5], 2 * side * (side - 1)), np.array([-1, 1])
    pairs = np.multiply.outer(couplings, np.outer(spins, spins))
    return lattice(pairs, np.outer(rng.normal(0, 0.1, side**2), spins), side)


def colouring(rng, side: int = 8) -> Case:
    """Three colours, of which no two neighbours may share one."""
    pairs = np.tile(np.where(np.eye(3), -np.inf, 0), (2 * side * (side - 1), 1, 1))
    return lattice(pairs, rng.normal(0, 0.7, (side**2, 3)), side)


def machine(rng, num_visible: int = 150, num_hidden: int = 14) -> Case:
    """An RBM whose visible units hold each setting of the hidden ones in place."""
    weights = rng.normal(0, rng.uniform(0.5, 1), (num_visible, num_hidden))
    biases = rng.normal(0, 0.3, num_visible) - weights.sum(axis=1) / 2, -weights.sum(axis=0) / 2
    hidden = np.array(list(np.ndindex(*[2] * num_hidden)))
    fields = hidden @ weights.T + biases[0]
    logs = np.logaddexp(0, fields).sum(axis=1) + hidden @ biases[1]
    on = softmax(logs) @ np.hstack([expit(fields), hidden])
    return case(js.RBM(weights, *biases), np.column_stack([1 - on, on]), logsumexp(logs))


FAMILIES = {family.__name__: family for family in (glass, colouring, machine)}
