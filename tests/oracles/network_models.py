"""Small models, each kept both as plain tables for the oracles and as a network."""

import functools
import itertools
from dataclasses import dataclass

import numpy as np
from network_oracles import Z, enumerate_posterior

import jaxsample as js


@dataclass(frozen=True)
class Model:
    """`factors` are `(names, table)`. In a directed model the last name is the child."""

    states: dict
    factors: list
    directed: bool = True

    @functools.cached_property
    def net(self):
        if not self.directed:
            return js.MarkovNet(self.states, [js.Factor(*factor) for factor in self.factors])
        families = {scope[-1]: (table, list(scope[:-1])) for scope, table in self.factors}
        return js.BayesNet(js.Node(v, states, *families[v]) for v, states in self.states.items())

    def posterior(self, evidence=None):
        return enumerate_posterior(self.states, self.factors, evidence)


def with_random_tables(rng, sizes, scopes, *, directed=True, zeros=0.0):
    """Entries between 1 and 8 before scaling, so that without zeros every sampler mixes fast."""
    factors = []
    for scope in scopes:
        table = 8 ** rng.random([sizes[name] for name in scope])
        table *= (rng.random(table.shape) >= zeros) | (table == table.max(axis=-1, keepdims=True))
        factors.append(([*scope], table / table.sum(axis=-1, keepdims=True) if directed else table))
    states = {name: [f"{name}{code}" for code in range(size)] for name, size in sizes.items()}
    return Model(states, factors, directed)


def tangle(seed=0, zeros=0.0):
    """A loopy network declared out of order, with a one-state and an isolated variable."""
    sizes = {"e": 3, "c": 2, "u": 1, "a": 3, "i": 2, "d": 4, "b": 2, "f": 2}
    scopes = ["a", "ab", "uac", "cbd", "dae", "u", "i", "ef"]
    return with_random_tables(np.random.default_rng(seed), sizes, scopes, zeros=zeros)


def web(seed=0, zeros=0.0):
    """A loopy Markov network with a repeated pair, a one-state variable and one in no factor."""
    sizes = {"e": 3, "c": 2, "u": 1, "a": 3, "i": 2, "d": 4, "b": 2, "f": 2}
    scopes = ["ab", "ba", "cua", "bdc", "da", "ed", "be", "fe", "cf", "a"]
    rng = np.random.default_rng(seed)
    return with_random_tables(rng, sizes, scopes, directed=False, zeros=zeros)


FINDINGS = {
    "e": lambda state: state != "e1",
    "d": {"d0", "d2", "d3"},
    "b": {"b0": 0.5, "b1": 2.0},
    "f": "f1",
}
"""A predicate, a set, a likelihood and a state, for `tangle` and `web`."""


def random_problem(seed):
    """A model of any shape with up to seven variables, and evidence that may be impossible."""
    rng = np.random.default_rng(seed)
    names, directed = list("abcdefg"[: rng.integers(1, 8)]), rng.random() < 0.5
    sizes = {name: int(rng.choice([1, 2, 2, 2, 3, 4])) for name in rng.permutation(names).tolist()}

    def some(pool, least):
        return rng.permutation(pool).tolist()[: rng.integers(least, 4)]

    if directed:
        scopes = [[*some(names[:place], 0), name] for place, name in enumerate(names)]
    else:
        scopes = [some(names, 1) for _ in range(rng.integers(0, 12))]
    model = with_random_tables(
        rng, sizes, scopes, directed=directed, zeros=rng.choice([0, 0.2, 0.6])
    )
    evidence, share = {}, rng.choice([0, 0.3, 0.3, 0.6, 1])
    for name, states in model.states.items():
        chosen = some(states, 1)
        soft = {state: rng.uniform(0.1, 3) * (state in chosen) for state in states}
        kinds = [chosen[0], chosen[0], chosen[0], set(chosen), chosen.__contains__, soft]
        if rng.random() < share:
            evidence[name] = kinds[rng.integers(len(kinds))]
    return model, evidence


def binary(**families):
    """A network of variables with states 0 and 1, from `name=(parents, P(name = 1))`."""
    factors = [
        ([*parents, name], np.stack([1 - np.array(on), on], axis=-1))
        for name, (parents, on) in families.items()
    ]
    return Model({name: [0, 1] for name in families}, factors)


def all_pairs(count, table, field=(1.0, 1.0)):
    """Spins that share the same table with every other."""
    names = [f"s{number}" for number in range(count)]
    factors = [(pair, table) for pair in itertools.combinations(names, 2)]
    factors += [([name], field) for name in names]
    return Model({name: [-1, 1] for name in names}, factors, directed=False)


def sharpened(model, power):
    """The model with every table raised to a power: what a sampler with a bug might draw from."""
    factors = [(scope, np.power(table, power)) for scope, table in model.factors]
    if model.directed:
        factors = [(scope, table / table.sum(axis=-1, keepdims=True)) for scope, table in factors]
    return Model(model.states, factors, model.directed)


def spin_pair(coupling):
    return all_pairs(2, np.exp(coupling * np.array([[1, -1], [-1, 1]])))


def assert_close(answer, truth):
    """Each marginal, and log P(e), within the error that is claimed."""
    for name in answer.variables:
        miss = np.abs(answer.marginal(name).to_numpy() - truth.table(name))
        assert (miss <= Z * answer.stderr(name).to_numpy() + 1e-6).all(), name
    reach = Z * answer.log_evidence_stderr + 1e-6
    assert abs(answer.log_evidence - truth.log_evidence) <= reach
